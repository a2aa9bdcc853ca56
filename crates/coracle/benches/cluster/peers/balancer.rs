//! The balancer beside HAProxy, before iperf3 on loopback.

use super::{Target, figures, in_turns, loaded_machine, print_row};
use crate::rig::Site;

const HAPROXY: &str = "
listen peer
  mode tcp
  bind 127.0.0.1:7001
  server only 127.0.0.1:5201
  timeout connect 5s
  timeout client 1m
  timeout server 1m
";

pub fn run() {
    let site = Site::new();
    let machine = loaded_machine(&site);
    machine.write("/root/haproxy.cfg", HAPROXY);
    machine.background("iperf", "iperf3 --server --bind 127.0.0.1");
    machine.background("ours", "coracle-load balancer 127.0.0.1:7000 127.0.0.1:5201 /root/state.json");
    machine.background("haproxy", "haproxy -f /root/haproxy.cfg");
    let gigabits = |side| {
        let rate = format!(
            "iperf3 --client 127.0.0.1 --port 700{side} --reverse --time 3 --format g | awk '/receiver/ {{ print $7, \"ok\" }}'"
        );
        figures(machine.until(&rate, "ok").trim_end_matches("ok"))
    };
    let [ours, haproxys] = in_turns(gigabits);
    print_row("Balancer, one stream, Gbit/s", &ours[0], &haproxys[0], Target::AtLeast(0.9));
}
