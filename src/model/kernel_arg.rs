//! Kernel arguments that cannot break or extend the boot loader's line.
//!
//! The text lands inside a GRUB script, where `;`, `&`, `|`, `<`, `>`, braces and quotes are syntax, and `$` and `\`
//! are expanded even between double quotes. Only what is plain to both GRUB and ISOLINUX is let through.

use super::text::{FieldError, Invalid, checked_string, one_line};

const ARGUMENT_LIMIT: usize = 512;
/// Half of the kernel's command line; the rest is left for the arguments that CoreOS sets.
const LIST_LIMIT: usize = 1024;

const PLAIN: &str = "-_.,:/=+@%[]!^~";
const ONLY_IN_QUOTES: &str = " &?;|*()#";

/// The installer's arguments that change neither which disk is written nor which config it gets.
const INSTALLER_OPTIONS: [&str; 7] =
    ["image_url", "insecure", "stream", "platform_id", "save_partlabel", "save_partindex", "secure_ipl"];

checked_string! {
    /// One kernel argument: `name`, `name=value` or `name="quoted value"`.
    KernelArg, check
}

impl KernelArg {
    /// Splits a line at the white space outside double quotes.
    pub fn split(line: &str) -> Result<Vec<Self>, Invalid> {
        let mut quoted = false;
        line.split(|c: char| {
            quoted ^= c == '"';
            c.is_whitespace() && !quoted
        })
        .filter(|word| !word.is_empty())
        .map(str::parse)
        .collect()
    }
}

fn check(text: &str) -> Result<String, Invalid> {
    let text = text.trim();
    let refuse = |reason: String| Err(Invalid(format!("the kernel argument `{}` {reason}", one_line(text, 60))));
    if text.is_empty() {
        return Err(Invalid::new("a kernel argument cannot be empty"));
    }
    if text.len() > ARGUMENT_LIMIT {
        return refuse(format!("has {} bytes; the limit is {ARGUMENT_LIMIT}", text.len()));
    }
    let (name, value) = text.split_once('=').unwrap_or((text, ""));
    let quoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let in_name = |c: &char| c.is_ascii_alphanumeric() || "-_.".contains(*c);
    let in_value =
        |c: &char| c.is_ascii_alphanumeric() || PLAIN.contains(*c) || (quoted.is_some() && ONLY_IN_QUOTES.contains(*c));
    let bad_in_name = name.chars().find(|c| !in_name(c));
    match bad_in_name.or_else(|| quoted.unwrap_or(value).chars().find(|c| !in_value(c))) {
        Some(' ') => refuse("contains a space: give each argument by itself, or write name=\"a b\"".into()),
        Some('"') => refuse("may have double quotes only around its whole value, as in name=\"a b\"".into()),
        Some(bad) if bad_in_name.is_none() && ONLY_IN_QUOTES.contains(bad) => {
            refuse(format!("can contain {bad:?} only with its value in double quotes"))
        }
        Some(bad) => refuse(format!("cannot contain {bad:?}")),
        // The kernel hands everything after `--` to init.
        None if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) => {
            refuse("must start with a letter or digit".into())
        }
        None => Ok(text.to_owned()),
    }
}

/// What is wrong with a request's `kernel_args` and `live_kernel_args`.
pub fn problems(installed: &[KernelArg], live: &[KernelArg]) -> Vec<FieldError> {
    let mut found = list_problems("kernel_args", installed, reserved_when_installed);
    found.extend(list_problems("live_kernel_args", live, reserved_when_live));
    found
}

fn list_problems(
    field: &str,
    arguments: &[KernelArg],
    reserved: fn(&str, &str) -> Option<&'static str>,
) -> Vec<FieldError> {
    let length = arguments.iter().map(|argument| argument.0.len() + 1).sum::<usize>().saturating_sub(1);
    if length > LIST_LIMIT {
        return vec![FieldError::new(field, format!("the arguments take {length} bytes; the limit is {LIST_LIMIT}"))];
    }
    // CoreOS's scripts split the line at spaces and ignore quotes, so a word inside quotes is an argument to them.
    let words = arguments.iter().flat_map(|argument| argument.0.split(' '));
    words
        .filter_map(|word| {
            let word = word.replace('"', "");
            let (name, value) = word.split_once('=').unwrap_or((&word, ""));
            // To the kernel and systemd, `-` and `_` in a name are the same.
            let reason = reserved(&name.to_ascii_lowercase().replace('-', "_"), value)?;
            Some(FieldError::new(field, format!("{name} cannot be set: {reason}")))
        })
        .collect()
}

fn reserved_when_live(name: &str, value: &str) -> Option<&'static str> {
    match (name, name.strip_prefix("coreos.inst.")) {
        (_, Some("install_dev")) => Some("choose the disk with install_disk"),
        (_, Some(option)) if !INSTALLER_OPTIONS.contains(&option) => Some("rackjoin drives the installer"),
        ("rackjoin.url", _) => Some("rackjoin sets it"),
        ("coreos.liveiso" | "root", _) => Some("the live system must start from this ISO"),
        _ => always_reserved(name, value),
    }
}

fn reserved_when_installed(name: &str, value: &str) -> Option<&'static str> {
    match name {
        "hostname" | "systemd.hostname" => Some("the node must have the request's hostname"),
        "rackjoin.url" => Some("it would send the host's reports elsewhere"),
        "ostree" => Some("CoreOS sets it for each deployment"),
        _ if name.starts_with("coreos.inst.") => Some("the installer's arguments go in live_kernel_args"),
        _ => always_reserved(name, value),
    }
}

fn always_reserved(name: &str, value: &str) -> Option<&'static str> {
    match name.strip_prefix("rd.").unwrap_or(name) {
        "initrd" | "init" | "rdinit" | "systemd.unit" | "systemd.run" => Some("it would replace the normal start-up"),
        "systemd.mask" if ["rackjoin", "ignition", "coreos-"].iter().any(|unit| value.contains(unit)) => {
            Some("the install depends on that unit")
        }
        _ if name.starts_with("ignition.") => Some("rackjoin supplies the Ignition config"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn split(line: &str) -> Vec<KernelArg> {
        KernelArg::split(line).unwrap()
    }

    #[test]
    fn real_arguments_pass_unchanged() {
        let arguments = [
            "console=ttyS0,115200n8",
            "coreos.inst.image_url=https://[2001:db8::1]:8443/a%20b/metal.raw.gz",
            "ip=[2001:db8::5]::[2001:db8::1]:64:w0:eno1:none",
            "acpi_osi=\"Windows 2015\"",
            "url=\"http://example.com/?a=1&b=2\"",
            "memmap=4G!12G",
            "console=",
            "nosmt",
        ];
        let parsed = split(&format!("  {}\r\n", arguments.join(" \t")));
        assert_eq!(parsed.iter().map(KernelArg::as_str).collect::<Vec<_>>(), arguments);
        assert_eq!(split(" "), []);
    }

    #[test]
    fn what_a_boot_loader_would_act_on_is_refused_with_the_cause() {
        let long = "a".repeat(513);
        for (text, cause) in [
            (" ", "empty"),
            ("a b", "by itself"),
            ("a=1;reboot", "';' only with its value in double quotes"),
            ("a=1\ninitrd /x", "'\\n'"),
            ("a=\"1\n\"", "'\\n'"),
            ("a=\"$root\"", "'$'"),
            ("a=\"x\\\"", "'\\\\'"),
            ("a=\"x\" \"y\"", "whole value"),
            ("a=\"", "whole value"),
            ("a='x'", "'\\''"),
            ("a={", "'{'"),
            ("#a", "'#'"),
            ("a=é", "'é'"),
            ("--", "start with"),
            ("=1", "start with"),
            (long.as_str(), "limit is 512"),
        ] {
            let error = text.parse::<KernelArg>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }

    #[test]
    fn arguments_that_safety_rests_on_are_reserved() {
        for line in [
            "coreos.inst.install_dev=/dev/sdb",
            "coreos.inst.install-dev=/dev/sdb",
            "coreos.inst.ignition_url=http://a/b",
            "ignition.config.url=http://a/b",
            "note=\"a coreos.inst.install_dev=/dev/sdb b\"",
            "initrd=/images/pxeboot/initrd.img",
            "rd.systemd.mask=ignition-files.service",
        ] {
            let fields: Vec<_> = problems(&split(line), &split(line)).into_iter().map(|error| error.field).collect();
            assert_eq!(fields, ["kernel_args", "live_kernel_args"], "{line}");
        }
        let live = split("coreos.inst.image_url=http://a/b coreos.inst.insecure coreos.liveiso.fromram");
        assert_eq!(problems(&split("root=/dev/disk/by-label/dm-mpath-root systemd.mask=rpcbind.service"), &live), []);
        assert!(problems(&split(&"quiet ".repeat(200)), &[])[0].message.contains("limit is 1024"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn no_accepted_line_holds_boot_loader_syntax(line in r#"([a-c]{1,2}="?[a-c]{0,2}[ -~\n\x00]?[a-c]{0,2}"? ){1,2}"#) {
            if let Ok(arguments) = KernelArg::split(&line) {
                let joined = arguments.iter().map(KernelArg::as_str).collect::<Vec<_>>().join(" ");
                let outside_quotes: String = joined.split('"').step_by(2).collect();
                prop_assert!(!joined.contains(['\n', '\0', '$', '\\', '\'']) && joined.matches('"').count() % 2 == 0);
                prop_assert!(!outside_quotes.contains([';', '&', '|', '<', '>', '{', '}', '#']), "{joined}");
                prop_assert_eq!(KernelArg::split(&joined).unwrap(), arguments);
            }
        }
    }
}
