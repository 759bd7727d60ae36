//! Machines that an inventory lists but that nobody means to erase: the control plane, and what is in service.

pub(super) const IN_CONTROL_PLANE: &str = "its role is in the control plane";

const ROLES: [&str; 4] = ["master", "controlplane", "arbiter", "bootstrap"];
/// Too short or too common to be looked for inside other words.
const SHORT_ROLES: [&str; 4] = ["cp", "control", "etcd", "ctlplane"];
const IN_SERVICE: [&str; 9] =
    ["active", "inservice", "inuse", "production", "inproduction", "live", "deployed", "allocated", "provisioned"];

pub(super) fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase()).collect()
}

/// For text that is known to be a role.
pub(super) fn is_control_plane(role: &str) -> bool {
    let (whole, mut words) = (letters(role), role.split(|c: char| !c.is_alphabetic()));
    ROLES.iter().any(|own| whole.contains(own))
        || words.any(|word| SHORT_ROLES.iter().any(|own| own.eq_ignore_ascii_case(word)))
}

/// For text that may be anything, such as a tag or a cell under an unknown header.
pub(super) fn names_control_plane(text: &str) -> bool {
    let word = letters(text);
    let word = ["k8s", "kube", "ocp", "openshift", "is"].iter().find_map(|it| word.strip_prefix(it)).unwrap_or(&word);
    ROLES.contains(&word.trim_end_matches('s').trim_end_matches("node"))
}

/// Such as `node-role.kubernetes.io/master`, or `cluster-role=control-plane`.
pub(super) fn is_control_plane_label(key: &str, value: &str) -> bool {
    let name = key.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
    let is_set = ["", "true", "yes", "y", "x", "1"].iter().any(|word| word.eq_ignore_ascii_case(value));
    let is_about_role = ["type", "kind", "function", "purpose", "pool"].iter().any(|word| name.contains(word));
    is_set && names_control_plane(&name)
        || name.contains("role") && is_control_plane(value)
        || is_about_role && names_control_plane(value)
}

/// Such as `master`, `role:master` or a label's key.
pub(super) fn is_control_plane_tag(tag: &str) -> bool {
    let (key, value) = tag.split_once([':', '=']).unwrap_or((tag, ""));
    is_control_plane_label(key.trim(), value.trim())
}

/// What follows the status itself, as in "Active - rack 3", is a remark.
pub(super) fn is_in_service(status: &str) -> bool {
    let status =
        status.split(['(', '[', '/', ',', ':']).next().and_then(|it| it.split(" - ").next()).unwrap_or_default();
    [status, status.split([' ', '-', '_']).next().unwrap_or_default()]
        .iter()
        .any(|it| IN_SERVICE.contains(&letters(it).as_str()))
}

/// Whether a header is about the machine's status, and not that of its warranty or its power.
pub(super) fn names_a_status(header: &str) -> bool {
    const STATUS: [&str; 3] = ["status", "state", "lifecycle"];
    const BESIDE: &str = "node host device server machine system asset hardware operational operating op current \
        service deployment provisioning netbox cf value name label display";
    let words: Vec<_> = header.split(|c: char| !c.is_alphabetic()).filter(|it| !it.is_empty()).map(letters).collect();
    let is_status = |word: &String| STATUS.contains(&word.as_str());
    words.iter().any(is_status) && words.iter().all(|word| is_status(word) || BESIDE.split(' ').any(|it| it == word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_of_the_control_plane_are_told_from_others() {
        for (key, value, expected) in [
            ("node-role.kubernetes.io/master", "", true),
            ("cluster.x-k8s.io/control-plane", "true", true),
            ("machine.openshift.io/cluster-api-machine-role", "master", true),
            ("cluster-role", "CP", true),
            ("node-type", "ControlPlane", true),
            ("is-master", "false", false),
            ("node-role.kubernetes.io/worker", "", false),
            ("cluster-role", "scp-relay", false),
            ("branch", "master", false),
        ] {
            assert_eq!(is_control_plane_label(key, value), expected, "{key}={value}");
        }
    }
}
