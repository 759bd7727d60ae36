//! The machine that a command names: finding it, and confirming that it is the one.

use anyhow::bail;

use crate::cli::client::Client;
use crate::cli::input;
use crate::cli::output::Usage;
use crate::hardware::view::MachineView;

#[derive(clap::Args)]
pub struct Target {
    /// A machine's serial or id, or its host's name
    #[arg(value_name = "SERIAL|ID|HOSTNAME")]
    pub machine: String,
}

pub(super) async fn find(client: &Client, name: &str) -> anyhow::Result<MachineView> {
    let error = match client.get(&["machines", name]).await {
        Ok(machine) => return Ok(machine),
        Err(error) => error,
    };
    let mut named: Vec<MachineView> = client.list(&["machines"], &[("search", name.to_owned())]).await?;
    named.retain(|it| it.host.as_ref().is_some_and(|host| host.hostname.as_str().eq_ignore_ascii_case(name)));
    match named.as_slice() {
        [] => Err(error),
        [only] => Ok(only.clone()),
        _ => bail!(Usage(format!("several clusters have a host {name}; give the machine's serial"))),
    }
}

/// What was given with `--confirm`, or else typed now. The service has the last word.
pub(super) fn confirmation(given: Option<String>, machine: &MachineView, effect: &str) -> anyhow::Result<String> {
    let (noun, word) = machine.confirmation();
    match given {
        Some(given) => Ok(given),
        None if input::can_ask() => {
            let typed = input::ask(&format!("{word}: this {effect}.\nType the {noun} to go on:"))?;
            let serial = machine.serial.as_ref().filter(|_| machine.serial_confirms != Some(false));
            let mut names = [Some(&word), serial].into_iter().flatten();
            if !names.any(|name| name.eq_ignore_ascii_case(typed.trim())) {
                bail!(Usage(format!("the confirmation is not \"{word}\"; nothing was changed")));
            }
            Ok(typed)
        }
        None => bail!(Usage(format!("this {effect}; to go on, add --confirm {word}"))),
    }
}
