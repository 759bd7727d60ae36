//! What a command reads besides its arguments: secrets, answers and files. No secret has to be an argument.

use std::fs::File;
use std::io::{IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use serde::de::DeserializeOwned;

use super::output::{Usage, printable};
use crate::inventory::MAX_FILE_BYTES;
use crate::model::secret::Secret;

pub const PASSWORD_VARIABLE: &str = "RACKJOIN_BMC_PASSWORD";
const TEXT_LIMIT: usize = 8 << 20;

pub fn can_ask() -> bool {
    std::io::stdin().is_terminal()
}

/// The answer, without the space around it.
pub fn ask(question: &str) -> anyhow::Result<String> {
    write!(std::io::stderr(), "{} ", printable(question))?;
    Ok(read_line()?.trim().to_owned())
}

fn read_line() -> std::io::Result<String> {
    Ok(std::io::stdin().lines().next().transpose()?.unwrap_or_default())
}

/// From the variable, a prompt, or else one line of standard input.
pub fn bmc_password() -> anyhow::Result<Secret> {
    let password = match can_ask() && std::env::var(PASSWORD_VARIABLE).is_err() {
        true => Some(Secret::new(rpassword::prompt_password("BMC password: ")?)).filter(|it| !it.expose().is_empty()),
        false => unprompted_bmc_password()?,
    };
    let missing = || Usage(format!("there is no BMC password: set {PASSWORD_VARIABLE}, or send it on standard input"));
    Ok(password.ok_or_else(missing)?)
}

/// From the variable, or one line of standard input if that is no terminal.
pub fn unprompted_bmc_password() -> anyhow::Result<Option<Secret>> {
    let password = match std::env::var(PASSWORD_VARIABLE) {
        Ok(password) => password,
        Err(_) if can_ask() => String::new(),
        Err(_) => read_line()?,
    };
    Ok((!password.is_empty()).then(|| Secret::new(password)))
}

/// Stops one byte past `limit`, which tells the caller that there was more.
fn read_past(limit: usize, source: std::io::Result<impl Read>, path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let outcome = source.and_then(|source| source.take(limit as u64 + 1).read_to_end(&mut bytes));
    outcome.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes)
}

/// `-` is standard input.
pub fn read_inventory(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = match path == Path::new("-") {
        true => read_past(MAX_FILE_BYTES, Ok(std::io::stdin()), path)?,
        false => read_past(MAX_FILE_BYTES, File::open(path), path)?,
    };
    if bytes.len() > MAX_FILE_BYTES {
        bail!("{} is over the limit of {} MiB; split it", path.display(), MAX_FILE_BYTES >> 20);
    }
    Ok(bytes)
}

/// Drops a byte order mark, which few readers of the text would accept.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = read_past(TEXT_LIMIT, File::open(path), path)?;
    if bytes.len() > TEXT_LIMIT {
        bail!("{} is over the limit of {} MiB", path.display(), TEXT_LIMIT >> 20);
    }
    let text =
        String::from_utf8(bytes).map_err(|_| anyhow!("{} is not UTF-8 text; save it as UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// YAML, and so also JSON.
pub fn read_document<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    let document = serde_saphyr::from_str(&read_text(path)?).map_err(|error| anyhow!("{}", error.without_snippet()));
    let document = document.with_context(|| format!("{} is not YAML or JSON", path.display()))?;
    crate::model::text::from_json(document).with_context(|| path.display().to_string())
}

/// Every key in some `.pub` or `authorized_keys` files.
pub fn ssh_keys(files: &[PathBuf]) -> anyhow::Result<Vec<String>> {
    let mut keys = Vec::new();
    for path in files {
        let text = read_text(path)?;
        if text.contains("PRIVATE KEY") {
            bail!(Usage(format!("{} is a private key; give the .pub file", path.display())));
        }
        keys.extend(
            text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned),
        );
    }
    Ok(keys)
}
