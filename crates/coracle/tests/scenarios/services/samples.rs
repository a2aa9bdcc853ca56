//! Services with slices that are written by hand. Each can be made for either node, with that one's places as the near.

use fastrand::Rng;
use serde_json::{Value, json};

use super::places::TARGET_PORTS;
use super::{Cluster, NODES};

#[derive(Clone, Debug)]
pub struct Sample {
    /// Below 50. It gives the name, the addresses and the node ports.
    pub number: usize,
    pub kind: &'static str,
    pub protocol: &'static str,
    pub internal_policy: &'static str,
    pub external_policy: &'static str,
    pub has_affinity: bool,
    pub has_external_ips: bool,
    pub ip_mode: &'static str,
    pub source_ranges: &'static [&'static str],
    pub target_port: u16,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    /// 0 for the near node and 1 for the far, and then the place on it.
    pub at: [usize; 2],
    pub conditions: Value,
    /// Each is the near node or the far one too.
    pub node_hint: Option<usize>,
    pub zone_hint: Option<usize>,
}

impl Sample {
    pub fn load_balancer(number: usize, protocol: &'static str, places: &[[usize; 2]]) -> Self {
        Self {
            number,
            kind: "LoadBalancer",
            protocol,
            internal_policy: "Cluster",
            external_policy: "Cluster",
            has_affinity: false,
            has_external_ips: true,
            ip_mode: "VIP",
            source_ranges: &[],
            target_port: TARGET_PORTS[0],
            endpoints: places.iter().map(|&at| Endpoint { at, ..Endpoint::default() }).collect(),
        }
    }

    pub fn random(number: usize, rng: &mut Rng) -> Self {
        let kind = rng.choice(["ClusterIP", "NodePort", "LoadBalancer", "LoadBalancer"]).unwrap();
        let ranges: [&[&str]; 6] = [
            &[],
            &[],
            &[],
            &[" 10.200.0.9/32 ", "fd00:200::9/128"],
            &["10.200.0.0/29", "fd00:200::/125"],
            &["10.42.0.0/16", "10.42.1.0/24", "fd00:42::/56"],
        ];
        let mut sample = Self {
            kind,
            internal_policy: rng.choice(["Cluster", "Cluster", "Local"]).unwrap(),
            external_policy: rng.choice(["Cluster", "Local"]).unwrap(),
            has_affinity: rng.u8(..5) == 0,
            has_external_ips: rng.bool(),
            ip_mode: rng.choice(["VIP", "VIP", "VIP", "Proxy"]).unwrap(),
            source_ranges: if kind == "LoadBalancer" { rng.choice(ranges).unwrap() } else { &[] },
            ..Self::load_balancer(number, rng.choice(["TCP", "UDP"]).unwrap(), &[])
        };
        sample.draw_endpoints(rng);
        sample
    }

    pub fn draw_endpoints(&mut self, rng: &mut Rng) {
        let ending = json!({"ready": false, "serving": true, "terminating": true});
        let states =
            [Value::Null, json!({"ready": true}), ending.clone(), ending, json!({"ready": false, "serving": false})];
        let states = &states[if rng.u8(..4) == 0 { 2.. } else { 0.. }];
        let [has_node_hints, has_zone_hints] = [(); 2].map(|()| rng.u8(..3) == 0);
        let count = rng.usize(..=5);
        let places = rng.choose_multiple((0..6).map(|place| [place / 3, place % 3]), count);
        self.target_port = rng.choice(TARGET_PORTS).unwrap();
        let endpoint = |at| {
            let [node_hint, zone_hint] =
                [has_node_hints, has_zone_hints].map(|has| (has && rng.u8(..8) > 0).then(|| rng.usize(..2)));
            Endpoint { at, conditions: rng.choice(states).unwrap().clone(), node_hint, zone_hint }
        };
        self.endpoints = places.into_iter().map(endpoint).collect();
    }

    /// `net` is 43 for the cluster IPs, 201 for the load balancer's and 202 for the external ones.
    pub fn ips(&self, net: u8, side: usize) -> [String; 2] {
        let block = side + 1;
        [format!("10.{net}.{block}.{}", self.number + 1), format!("fd00:{net}::{block}{:02}", self.number + 1)]
    }

    pub fn node_port(&self, side: usize) -> usize {
        30_000 + 100 * side + self.number
    }

    pub fn health_port(&self, side: usize) -> Option<usize> {
        (self.kind == "LoadBalancer" && self.external_policy == "Local").then(|| self.node_port(side) + 50)
    }

    pub fn name(&self, side: usize) -> String {
        format!("{}-{}", NODES[side], self.number)
    }

    fn service(&self, side: usize) -> Value {
        let is_balancer = self.kind == "LoadBalancer";
        let is_external = self.kind != "ClusterIP" || self.has_external_ips;
        let node_port = (self.kind != "ClusterIP").then(|| self.node_port(side));
        let mut spec = json!({
            "type": self.kind,
            "ipFamilyPolicy": "RequireDualStack",
            "clusterIP": self.ips(43, side)[0],
            "clusterIPs": self.ips(43, side),
            "ports": [{"name": "a", "port": 80, "protocol": self.protocol, "nodePort": node_port.unwrap_or(0)}],
            "internalTrafficPolicy": self.internal_policy,
            "externalTrafficPolicy": is_external.then_some(self.external_policy),
            "healthCheckNodePort": self.health_port(side),
            "sessionAffinity": if self.has_affinity { "ClientIP" } else { "None" },
            // With many addresses, the rules take another form.
            "externalIPs": self.has_external_ips.then(|| {
                Vec::from_iter((202..if self.number.is_multiple_of(2) { 207 } else { 203 }).flat_map(|net| self.ips(net, side)))
            }),
            "loadBalancerClass": is_balancer.then_some("example.test/none"),
            "loadBalancerSourceRanges": self.source_ranges,
        });
        spec.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": self.name(side)}, "spec": spec})
    }

    fn status(&self, side: usize) -> Option<Value> {
        let ingress = self.ips(201, side).map(|ip| json!({"ip": ip, "ipMode": self.ip_mode}));
        let status = json!({"loadBalancer": {"ingress": ingress}});
        let object =
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": self.name(side)}, "status": status});
        (self.kind == "LoadBalancer").then_some(object)
    }

    fn slices(&self, side: usize, cluster: &Cluster) -> [Value; 2] {
        let hint = |node: Option<usize>| Vec::from_iter(node.map(|node| json!({"name": NODES[node ^ side]})));
        [0, 1].map(|family| {
            let endpoint = |Endpoint { at: [node, place], conditions, node_hint, zone_hint }: &Endpoint| {
                json!({
                    "addresses": [cluster.places.of_nodes[node ^ side][*place].ips[family]],
                    "nodeName": NODES[node ^ side],
                    "conditions": conditions.as_object().cloned().unwrap_or_default(),
                    "hints": {"forNodes": hint(*node_hint), "forZones": hint(*zone_hint)},
                })
            };
            json!({
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {"name": format!("{}-{family}", self.name(side)), "labels": {"kubernetes.io/service-name": self.name(side)}},
                "addressType": (["IPv4", "IPv6"][family]),
                "ports": [{"name": "a", "port": self.target_port, "protocol": self.protocol}],
                "endpoints": Vec::from_iter(self.endpoints.iter().map(endpoint)),
            })
        })
    }
}

impl Cluster {
    /// Makes or changes each for both nodes.
    pub fn put(&self, samples: &[Sample]) {
        let twins = || samples.iter().flat_map(|sample| [(sample, 0), (sample, 1)]);
        let objects =
            twins().flat_map(|(sample, side)| [sample.service(side)].into_iter().chain(sample.slices(side, self)));
        let statuses = twins().filter_map(|(sample, side)| sample.status(side));
        for (items, flag) in [(Vec::from_iter(objects), ""), (Vec::from_iter(statuses), "--subresource status")] {
            if !items.is_empty() {
                self.nodes[0].write(
                    "/tmp/samples.json",
                    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
                );
                self.nodes[0].sh(&format!("kubectl apply --server-side --validate=false {flag} -f /tmp/samples.json"));
            }
        }
    }
}
