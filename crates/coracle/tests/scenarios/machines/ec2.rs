//! As much of EC2 as Machines need. Its instances are lab hosts, which run their user data.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_lab::{Host, HostSpec};

use crate::rig::workloads::place_image;
use crate::rig::{COMPONENTS_DIR, Machine, SHARED_COMPONENTS, Site};

pub const URL: &str = "http://10.200.0.254:8080";
pub const KEY_ID: &str = "test-user";
/// An instance of this type has no host, and so never joins.
pub const PHANTOM: &str = "t0.phantom";

type Parameters = BTreeMap<String, String>;

pub struct Ec2 {
    hosts: Vec<Machine>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    spare_hosts: Vec<Host>,
    pub instances: Vec<Instance>,
}

pub struct Instance {
    pub id: String,
    pub launch: Parameters,
    pub is_terminated: bool,
    host: Option<Host>,
}

impl Ec2 {
    /// The hosts have systemd and the workloads' image, and no Coracle.
    pub fn start(site: &Site, hosts: u8) -> Self {
        let host = |number| {
            let spec = HostSpec::new(&format!("ip-10-200-0-{number}"), number).with_systemd();
            let machine = site.bare_machine(spec.share(&COMPONENTS_DIR, Path::new(SHARED_COMPONENTS)));
            machine.until("systemctl is-active multi-user.target", "");
            place_image(&machine);
            machine
        };
        let hosts: Vec<_> = (11..11 + hosts).map(host).collect();
        let spare_hosts = hosts.iter().map(|machine| machine.host.clone()).collect();
        let state = Arc::new(Mutex::new(State { spare_hosts, ..State::default() }));
        let listener = site.lab.in_network(|| TcpListener::bind(URL.trim_start_matches("http://"))).unwrap().unwrap();
        let weak = Arc::downgrade(&state);
        listener.set_nonblocking(true).unwrap();
        // It ends with the test, or its socket would keep the lab's network alive.
        std::thread::spawn(move || {
            while let Some(state) = weak.upgrade() {
                match listener.accept() {
                    Ok((stream, _)) => drop(serve(&state, &stream)),
                    Err(_) => std::thread::sleep(std::time::Duration::from_millis(20)),
                }
            }
        });
        Self { hosts, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The IDs of those that are not terminated.
    pub fn living(&self) -> Vec<String> {
        self.state()
            .instances
            .iter()
            .filter(|instance| !instance.is_terminated)
            .map(|instance| instance.id.clone())
            .collect()
    }

    pub fn host_of(&self, machine: &str) -> &Machine {
        let address = self.state().of(machine).host.as_ref().unwrap().ipv4();
        self.hosts.iter().find(|machine| machine.host.ipv4() == address).unwrap()
    }
}

fn serve(state: &Mutex<State>, mut stream: &TcpStream) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or_default()];
    reader.read_exact(&mut body)?;
    let region = head.iter().find_map(|line| line.split_once("Credential=")?.1.split('/').nth(2)).unwrap_or_default();
    let answer = match head.iter().any(|line| line.contains(&format!("Credential={KEY_ID}/"))) {
        true => state.lock().unwrap().answer(region, &form_urlencoded::parse(&body).into_owned().collect()),
        false => Err("AuthFailure"),
    };
    let (status, body) = match answer {
        Ok(body) => (200, format!("<Response>{body}</Response>")),
        Err(code) => (400, format!("<Response><Errors><Error><Code>{code}</Code></Error></Errors></Response>")),
    };
    write!(stream, "HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

impl State {
    pub fn of(&self, machine: &str) -> &Instance {
        self.instances.iter().find(|instance| instance.tags().any(|tag| tag == ("Name", machine))).unwrap()
    }

    fn answer(&mut self, region: &str, call: &Parameters) -> Result<String, &'static str> {
        match &*call["Action"] {
            "RunInstances" if call["ImageId"] == "ami-gone" => Err("InvalidAMIID.NotFound"),
            "RunInstances" => self.launch(call),
            "DescribeImages" => {
                Ok("<imagesSet><item><rootDeviceName>/dev/xvda</rootDeviceName></item></imagesSet>".into())
            }
            "DescribeInstances" => {
                let filters =
                    || pairs(call, "Filter", "Name", "Value.1").map(|(name, value)| (&name["tag:".len()..], value));
                let found = self
                    .instances
                    .iter()
                    .filter(|instance| filters().all(|filter| instance.tags().any(|tag| tag == filter)));
                let found = found.filter(|instance| instance.launch["Placement.AvailabilityZone"].starts_with(region));
                let items = found.map(|instance| ["<item>", &instance.described(), "</item>"].concat());
                Ok(format!("<reservationSet>{}</reservationSet>", items.collect::<String>()))
            }
            "TerminateInstances" => {
                let found = self.instances.iter_mut().find(|instance| instance.id == call["InstanceId.1"]);
                let instance = found.ok_or("InvalidInstanceID.NotFound")?;
                instance.host.iter().filter(|host| host.is_on()).for_each(|host| host.power_off().unwrap());
                instance.is_terminated = true;
                Ok(String::new())
            }
            _ => Err("InvalidAction"),
        }
    }

    fn launch(&mut self, call: &Parameters) -> Result<String, &'static str> {
        if let Some(earlier) =
            self.instances.iter().find(|earlier| earlier.launch["ClientToken"] == call["ClientToken"])
        {
            return (earlier.launch == *call).then(|| earlier.described()).ok_or("IdempotentParameterMismatch");
        }
        let host =
            (call["InstanceType"] != PHANTOM).then(|| self.spare_hosts.pop().ok_or("InsufficientInstanceCapacity"));
        let id = format!("i-{:017x}", self.instances.len());
        let instance = Instance { id, launch: call.clone(), is_terminated: false, host: host.transpose()? };
        if let Some(host) = &instance.host {
            std::fs::write(host.path("/var/lib/user-data"), instance.user_data()).unwrap();
            // The first gets its components from the server. The others are spared that time.
            let shared = if self.instances.is_empty() { "" } else { SHARED_COMPONENTS };
            host.spawn("coracle", "env", [&format!("CORACLE_COMPONENTS_DIR={shared}"), "sh", "/var/lib/user-data"])
                .unwrap();
        }
        let described = instance.described();
        self.instances.push(instance);
        Ok(described)
    }
}

impl Instance {
    pub fn user_data(&self) -> String {
        String::from_utf8(BASE64_STANDARD.decode(&self.launch["UserData"]).unwrap()).unwrap()
    }

    fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        pairs(&self.launch, "TagSpecification.1.Tag", "Key", "Value")
    }

    fn described(&self) -> String {
        let tags =
            self.tags().map(|(key, value)| ["<item><key>", key, "</key><value>", value, "</value></item>"].concat());
        let (address, name) = self.host.as_ref().map(|host| (host.ipv4().to_string(), host.name())).unwrap_or_default();
        format!(
            "<instancesSet><item><instanceId>{}</instanceId><instanceType>{}</instanceType>\
             <instanceState><name>{}</name></instanceState><placement><availabilityZone>{}</availabilityZone></placement>\
             <privateIpAddress>{address}</privateIpAddress><privateDnsName>{name}</privateDnsName>\
             <tagSet>{}</tagSet></item></instancesSet>",
            self.id,
            self.launch["InstanceType"],
            if self.is_terminated { "terminated" } else { "running" },
            self.launch["Placement.AvailabilityZone"],
            tags.collect::<String>(),
        )
    }
}

/// Two fields of each item of a numbered list.
fn pairs<'a>(call: &'a Parameters, list: &'a str, a: &'a str, b: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let field = move |number: usize, name| call.get(&format!("{list}.{number}.{name}")).map(String::as_str);
    (1..).map_while(move |number| field(number, a).zip(field(number, b)))
}
