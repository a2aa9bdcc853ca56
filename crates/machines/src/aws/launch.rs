//! `RunInstances`, and the look-ups before it.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::client::{Ec2, Page, Parameters};
use super::config::{BlockDevice, Config, Filter};
use super::instances::Reservation;
use super::{UID_TAG, cluster_tag};
use crate::provider::{Fault, Instance, Order};

const MAX_USER_DATA_BYTES: usize = 16 << 10;

/// The field that we read of a subnet, of a security group, and of an image.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Found {
    subnet_id: String,
    group_id: String,
    root_device_name: String,
}

pub(super) fn is_reserved_tag(name: &str) -> bool {
    ["Name", UID_TAG].contains(&name) || name.starts_with("aws:")
}

pub(super) async fn run(ec2: &Ec2<'_>, config: &Config, order: &Order) -> Result<Instance, Fault> {
    if order.user_data.len() > MAX_USER_DATA_BYTES {
        return Err(Fault::Passing(format!("the user data is over EC2's limit of {} KiB", MAX_USER_DATA_BYTES >> 10)));
    }
    let (mut parameters, profile) = (Parameters::default(), &config.iam_instance_profile);
    parameters
        .add("ClientToken", &order.machine_uid)
        .add("MinCount", 1)
        .add("MaxCount", 1)
        .add("ImageId", &config.ami.id)
        .add("InstanceType", &config.instance_type)
        .add("KeyName", &config.key_name)
        .add("UserData", BASE64_STANDARD.encode(&order.user_data))
        .add("IamInstanceProfile.Name", &profile.id)
        .add_some("IamInstanceProfile.Arn", profile.id.is_empty().then_some(&profile.arn))
        .add("Placement.AvailabilityZone", &config.placement.availability_zone)
        .add("Placement.Tenancy", &config.placement.tenancy)
        .add("Placement.GroupName", &config.placement_group_name)
        .add_some("Placement.PartitionNumber", unless_zero(config.placement_group_partition))
        .add("MetadataOptions.HttpTokens", config.metadata_service_options.authentication.to_lowercase())
        .add("NetworkInterface.1.DeviceIndex", config.device_index)
        .add("NetworkInterface.1.SubnetId", subnet(ec2, config).await?)
        .list("NetworkInterface.1.SecurityGroupId", &security_groups(ec2, config).await?)
        .add_some("NetworkInterface.1.AssociatePublicIpAddress", config.public_ip)
        .add_some("NetworkInterface.1.InterfaceType", (config.network_interface_type == "EFA").then_some("efa"));
    add_market(&mut parameters, config);
    add_tags(&mut parameters, config, order);
    for (number, device) in (1..).zip(&config.block_devices) {
        let name = if device.device_name.is_empty() { &root_device(ec2, config).await? } else { &device.device_name };
        add_block_device(&mut parameters, &format!("BlockDeviceMapping.{number}"), name, device);
    }
    let launched = ec2.call::<Reservation>("RunInstances", &parameters).await?.instances(ec2.region).next();
    launched.ok_or_else(|| Fault::Uncertain("RunInstances: the answer names no instance".to_owned()))
}

fn unless_zero(number: u32) -> Option<u32> {
    Some(number).filter(|number| *number > 0)
}

fn add_market(parameters: &mut Parameters, config: &Config) {
    let (market, price) = ("InstanceMarketOptions", config.spot_market_options.as_ref().map(|spot| &spot.max_price));
    if config.is_spot() {
        parameters
            .add(format!("{market}.MarketType"), "spot")
            .add(format!("{market}.SpotOptions.SpotInstanceType"), "one-time")
            .add(format!("{market}.SpotOptions.InstanceInterruptionBehavior"), "terminate")
            .add_some(format!("{market}.SpotOptions.MaxPrice"), price);
    }
    parameters
        .add_some(format!("{market}.MarketType"), (config.market_type == "CapacityBlock").then_some("capacity-block"))
        .add(
            "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId",
            &config.capacity_reservation_id,
        );
}

/// In the launch itself, so that no instance is ever without them.
fn add_tags(parameters: &mut Parameters, config: &Config, order: &Order) {
    let cluster = cluster_tag(&order.cluster_id);
    let own = [(&*cluster, "owned"), ("Name", &order.machine_name), (UID_TAG, &order.machine_uid)];
    let given = config.tags.iter().rev().filter(|tag| !is_reserved_tag(&tag.name));
    let tags: BTreeMap<_, _> = given.map(|tag| (&*tag.name, &*tag.value)).chain(own).collect();
    for (prefix, kind) in [("TagSpecification.1", "instance"), ("TagSpecification.2", "volume")] {
        parameters.add(format!("{prefix}.ResourceType"), kind);
        for (number, (key, value)) in (1..).zip(&tags) {
            parameters
                .add(format!("{prefix}.Tag.{number}.Key"), key)
                .add_even_empty(format!("{prefix}.Tag.{number}.Value"), value);
        }
    }
}

fn add_block_device(parameters: &mut Parameters, prefix: &str, name: &str, BlockDevice { ebs, .. }: &BlockDevice) {
    let key = if ebs.kms_key.id.is_empty() { &ebs.kms_key.arn } else { &ebs.kms_key.id };
    parameters
        .add(format!("{prefix}.DeviceName"), name)
        .add(format!("{prefix}.Ebs.DeleteOnTermination"), true)
        .add(format!("{prefix}.Ebs.VolumeType"), &ebs.volume_type)
        .add_some(format!("{prefix}.Ebs.VolumeSize"), unless_zero(ebs.volume_size))
        .add_some(format!("{prefix}.Ebs.Iops"), unless_zero(ebs.iops).filter(|_| ebs.takes_iops()))
        .add_some(format!("{prefix}.Ebs.Throughput"), unless_zero(ebs.throughput_mib))
        .add_some(format!("{prefix}.Ebs.Encrypted"), ebs.encrypted)
        .add(format!("{prefix}.Ebs.KmsKeyId"), key);
}

/// Of several, the same one each time: a client token holds only within a zone.
async fn subnet(ec2: &Ec2<'_>, Config { subnet, placement, .. }: &Config) -> Result<String, Fault> {
    if !subnet.id.is_empty() || subnet.filters.is_empty() {
        return Ok(subnet.id.clone());
    }
    let zone = Filter { name: "availability-zone".to_owned(), values: vec![placement.availability_zone.clone()] };
    let zone = Some(zone).filter(|_| !placement.availability_zone.is_empty());
    let found =
        ec2.list::<Found>("DescribeSubnets", &Vec::from_iter(subnet.filters.iter().cloned().chain(zone))).await?;
    let first = found.into_iter().map(|found| found.subnet_id).min();
    first.ok_or_else(|| Fault::Terminal("subnet: no subnet matches its filters and the zone".to_owned()))
}

/// OpenShift's manifests name groups that need not all exist.
async fn security_groups(ec2: &Ec2<'_>, config: &Config) -> Result<Vec<String>, Fault> {
    let mut ids = BTreeSet::new();
    for group in &config.security_groups {
        if group.id.is_empty() {
            let found = ec2.list::<Found>("DescribeSecurityGroups", &group.filters).await?;
            ids.extend(found.into_iter().map(|found| found.group_id));
        } else {
            ids.insert(group.id.clone());
        }
    }
    if ids.is_empty() && !config.security_groups.is_empty() {
        return Err(Fault::Terminal("securityGroups: no group matches the filters".to_owned()));
    }
    Ok(ids.into_iter().collect())
}

async fn root_device(ec2: &Ec2<'_>, config: &Config) -> Result<String, Fault> {
    let images =
        ec2.call::<Page<Found>>("DescribeImages", Parameters::default().add("ImageId.1", &config.ami.id)).await;
    let name = images.map_err(Fault::without_effect)?.items.item.pop().map(|image| image.root_device_name);
    name.ok_or_else(|| Fault::Terminal(format!("ami.id: there is no image {}", config.ami.id)))
}
