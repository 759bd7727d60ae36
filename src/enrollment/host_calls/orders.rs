//! Judges what a live system shows against its request and its cluster, and gives the order to install.

use std::net::IpAddr;

use crate::enrollment::record::{Enrollment, Prepared};
use crate::live::check_in::{self, Expected};
use crate::model::host_report::{CheckIn, InstallOrder};
use crate::model::node_address::{Surroundings, address_is_acceptable, is_family_constrained};
use crate::registry::Service;
use crate::runtime::error::WorkError;

pub async fn judge(
    service: &Service,
    enrollment: &Enrollment,
    prepared: &Prepared,
    check_in: &CheckIn,
) -> Result<InstallOrder, WorkError> {
    let cluster = service.cluster(&enrollment.request.cluster).await?;
    let facts = cluster.api.describe().await?;
    let own: Vec<_> = enrollment.host.iter().collect();
    let taken = service.store.addresses_taken(&cluster.spec.name, &check_in.addresses(), &own).await?;
    let around = Surroundings {
        node_networks: cluster.node_networks(&facts),
        api_addresses: &facts.api_addresses,
        taken: &taken,
    };
    // Many networks hand out IPv6 addresses unasked, which must not excuse a wrong address of the expected family.
    let (declared, addresses) = (&prepared.setup.addresses, check_in.addresses());
    let is_expected = |address: IpAddr| is_family_constrained(address, declared, &around);
    let counts = |address| is_expected(address) || !addresses.iter().copied().any(is_expected);
    let expected = Expected {
        request: &enrollment.request,
        machine: prepared.hardware.as_ref(),
        acceptable_address: &|address: IpAddr| {
            counts(address) && address_is_acceptable(address, declared, &[], &around)
        },
        previous_disk: enrollment.replaces.as_ref().map(|old| &old.disk),
    };
    Ok(check_in::judge(check_in, &expected)?)
}
