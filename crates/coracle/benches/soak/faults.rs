//! What befalls the cluster. Of each fault only the cause is taken away again.

use std::thread::sleep;
use std::time::Duration;

use coracle_lab::Signal;
use fastrand::Rng;

use crate::cluster::Cluster;
use crate::rig::{Machine, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    PowerCut,
    /// Of every node at once.
    Blackout,
    Partition,
    Freeze,
    KilledChild,
    /// Its children run on, until it is started again as systemd would.
    KilledCoracle,
    FullDisk,
}

impl Fault {
    pub const ALL: [Self; 7] = [
        Self::PowerCut,
        Self::Blackout,
        Self::Partition,
        Self::Freeze,
        Self::KilledChild,
        Self::KilledCoracle,
        Self::FullDisk,
    ];

    pub fn ends_coracle(self) -> bool {
        matches!(self, Self::PowerCut | Self::Blackout | Self::KilledCoracle)
    }

    pub fn inflict(self, cluster: &Cluster, random: &mut Rng, hold: Duration) {
        let is_on_agent = random.u8(..3) == 0;
        let victims: Vec<_> = match self {
            Self::Blackout => cluster.nodes().collect(),
            _ if is_on_agent && self != Self::FullDisk => Vec::from_iter(random.choice(&cluster.agents)),
            _ => Vec::from_iter(random.choice(&cluster.servers)),
        };
        let names: Vec<_> = victims.iter().map(|victim| victim.host.name()).collect();
        println!("{self:?} of {} for {hold:?}", names.join(", "));
        victims.iter().for_each(|victim| self.strike(victim, random));
        sleep(hold);
        victims.iter().for_each(|victim| self.end(victim));
    }

    fn strike(self, victim: &Machine, random: &mut Rng) {
        match self {
            Self::PowerCut | Self::Blackout => victim.host.power_off().unwrap(),
            Self::Partition => victim.host.cut().unwrap(),
            Self::Freeze => victim.host.freeze().unwrap(),
            Self::KilledChild => {
                let children = victim
                    .sh("ls /var/lib/coracle/logs | sed -n 's/[.]log$//p' | grep -e ^kube -e 'etcd$' -e containerd");
                let child = random.choice(children.lines().collect::<Vec<_>>()).unwrap();
                println!("         which is {child}");
                eventually(child, || victim.try_sh(&format!("kill -9 {}", victim.child(child)?)));
            }
            Self::KilledCoracle => drop(victim.signal(Signal::KILL)),
            Self::FullDisk => {
                let complaint = victim.refusal("cat /dev/zero > /var/lib/coracle/filler");
                assert!(complaint.contains("No space left"), "{complaint}");
            }
        }
    }

    fn end(self, victim: &Machine) {
        match self {
            Self::PowerCut | Self::Blackout | Self::KilledCoracle => victim.revive(),
            Self::Partition => victim.host.mend().unwrap(),
            Self::Freeze => victim.host.thaw().unwrap(),
            Self::KilledChild => {}
            Self::FullDisk => drop(victim.sh("rm /var/lib/coracle/filler")),
        }
    }
}
