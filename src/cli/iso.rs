//! `rackjoin iso`: look inside a CoreOS live ISO, or write a customized copy, with no service.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value, json};

use super::input::read_text;
use super::output::{self, Usage};
use crate::app::storage::explained;
use crate::image::inspect::{LIVE_CONFIG, Layout};
use crate::image::{Customization, ImageError, Original};
use crate::model::kernel_arg::KernelArg;

#[derive(Subcommand)]
pub enum Command {
    /// Show an ISO's version, kernel arguments and embedded files
    Show {
        /// A CoreOS live ISO
        iso: PathBuf,
        /// Print only the embedded Ignition config
        #[arg(long)]
        live_config: bool,
    },
    /// Write a copy of an ISO with more kernel arguments or an embedded config
    Customize(Customize),
}

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub struct Customize {
    /// The CoreOS live ISO to copy, which is not changed
    iso: PathBuf,
    /// Kernel arguments to append, separated by spaces; may be repeated
    #[arg(long, value_name = "ARGS", group = "change")]
    karg: Vec<String>,
    /// An Ignition config for the live system
    #[arg(long, value_name = "FILE", group = "change")]
    live_config: Option<PathBuf>,
    /// A NetworkManager keyfile for the live system; may be repeated
    #[arg(long, value_name = "FILE", group = "change")]
    network_keyfile: Vec<PathBuf>,
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,
}

pub async fn run(command: Command, json: bool) -> anyhow::Result<()> {
    tokio::task::spawn_blocking(move || match command {
        Command::Show { iso, live_config: true } => {
            let members = open(&iso)?.1.members().map_err(|cause| explained(cause.in_file(iso.display())))?;
            let config =
                members.get(LIVE_CONFIG).with_context(|| format!("{} has no embedded config", iso.display()))?;
            output::print(String::from_utf8_lossy(config).trim_end())
        }
        Command::Show { iso, live_config: false } => show(&iso, json),
        Command::Customize(customize) => {
            customize.write()?;
            show(&customize.output, json)
        }
    })
    .await?
}

fn open(path: &Path) -> anyhow::Result<(Original, Layout)> {
    let original = Original::open(path, &path.display().to_string()).map_err(explained)?;
    let layout = Layout::of_file(original.file()).map_err(|cause| explained(cause.in_file(path.display())))?;
    Ok((original, layout))
}

fn show(path: &Path, json: bool) -> anyhow::Result<()> {
    let (_, layout) = open(path)?;
    let members = layout.members().map_err(|cause| explained(cause.in_file(path.display())))?;
    let line = layout.kernel_args.as_ref();
    let customized = layout.check_pristine().is_err();
    if json {
        return output::print_json(&json!({
            "volume_id": layout.volume_id,
            "architecture": layout.architecture,
            "size": layout.size,
            "features": layout.features,
            "customized": customized,
            "kernel_args": line.map(|line| &line.current),
            "default_kernel_args": line.map(|line| &line.default),
            "kernel_args_limit": line.map(|line| line.room),
            "ignition_area_size": layout.ignition_area.length,
            "files": members.iter().map(|(path, content)| json!({"path": path, "size": content.len()})).collect::<Vec<_>>(),
            "warnings": layout.warnings,
        }));
    }
    let yes_or_no = |flag: bool| if flag { "yes" } else { "no" }.to_owned();
    let mut rows = vec![
        ("Volume", layout.volume_id.clone()),
        ("Architecture", layout.architecture.map_or("unknown".into(), |own| own.to_string())),
        ("Size", format!("{} bytes", layout.size)),
        ("Installer config", yes_or_no(layout.features.installer_config)),
        ("Network keyfiles", yes_or_no(layout.features.live_initrd_network)),
        ("Customized", yes_or_no(customized)),
        ("Ignition area", format!("{} bytes", layout.ignition_area.length)),
    ];
    rows.extend(members.iter().map(|(path, content)| ("", format!("{path} ({} bytes)", content.len()))));
    rows.push((
        "Kernel arguments",
        line.map_or("no area".into(), |line| format!("{} of {} bytes", line.current.len(), line.room)),
    ));
    rows.extend(line.into_iter().flat_map(|line| line.current.split(' ')).map(|word| ("", word.to_owned())));
    rows.extend(layout.warnings.iter().map(|warning| ("Warning", warning.clone())));
    output::print_table(&[], rows.into_iter().map(|(name, value)| vec![name.to_owned(), value]))
}

impl Customize {
    /// Builds the copy under a hidden name beside `output`, which appears only once it is whole.
    fn write(&self) -> anyhow::Result<()> {
        let customization = self.customization()?;
        let (original, layout) = open(&self.iso)?;
        layout.check_pristine().map_err(|cause| explained(cause.in_file(self.iso.display())))?;
        let overlay =
            layout.overlay(&customization).map_err(|error| explained(error).context(self.iso.display().to_string()))?;
        self.check_output(&original)?;
        let storage = |error| explained(ImageError::storage(&self.output)(error));
        let folder = self.output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Configs and keyfiles often hold secrets.
        let is_secret = customization.live_config.is_some() || !customization.keyfiles.is_empty();
        let permissions = Permissions::from_mode(if is_secret { 0o600 } else { 0o666 });
        let copy = tempfile::Builder::new()
            .prefix(".rackjoin-")
            .permissions(permissions)
            .tempfile_in(folder)
            .map_err(storage)?;
        original.copy_into(copy.as_file(), &self.output).map_err(explained)?;
        overlay.write_into(copy.as_file()).and_then(|()| copy.as_file().sync_all()).map_err(storage)?;
        let kept = if self.force { copy.persist(&self.output) } else { copy.persist_noclobber(&self.output) };
        kept.map(drop).map_err(|failure| storage(failure.error))
    }

    fn check_output(&self, original: &Original) -> anyhow::Result<()> {
        let Ok(existing) = fs::metadata(&self.output) else { return Ok(()) };
        let (input, shown) = (original.file().metadata()?, self.output.display());
        if (existing.dev(), existing.ino()) == (input.dev(), input.ino()) {
            bail!("{shown} is the input; write the copy under another name");
        } else if !existing.is_file() {
            bail!("{shown} is not a regular file; give the name of the ISO to write");
        } else if !self.force {
            bail!("{shown} already exists; choose another name, or pass --force to replace it");
        }
        Ok(())
    }

    fn customization(&self) -> anyhow::Result<Customization> {
        let mut customization = Customization::default();
        for line in &self.karg {
            match KernelArg::split(line).map_err(|invalid| Usage(format!("--karg: {invalid}")))? {
                none if none.is_empty() => bail!(Usage("--karg is empty".into())),
                arguments => customization.kernel_args.extend(arguments),
            }
        }
        if let Some(path) = &self.live_config {
            let text = read_text(path)?;
            let not_ignition = |why: String| anyhow!("{} is not an Ignition config: {why}", path.display());
            let config: Value = serde_json::from_str(&text).map_err(|error| {
                not_ignition(format!("{error}\nhint: If it is Butane YAML, run it through `butane` first."))
            })?;
            if !config["ignition"]["version"].is_string() {
                return Err(not_ignition("it has no ignition.version".into()));
            }
            customization.live_config = Some(text.into_bytes());
        }
        for path in &self.network_keyfile {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            customization.keyfiles.push((name, read_text(path)?));
        }
        Ok(customization)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::iso::{self, IsoSpec};

    fn command(folder: &Path, output: &str) -> Customize {
        let iso = folder.join("in.iso");
        iso::build(&iso, &IsoSpec::default()).unwrap();
        let (karg, output) = (vec!["a=1 b".into(), "c".into()], folder.join(output));
        Customize { iso, karg, live_config: None, network_keyfile: Vec::new(), output, force: false }
    }

    #[test]
    fn a_copy_with_a_config_is_private_and_loses_the_byte_order_mark() {
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("live.ign");
        fs::write(&config, "\u{feff}{\"ignition\":{\"version\":\"3.2.0\"}}\r\n").unwrap();
        let command = Customize { live_config: Some(config), ..command(folder.path(), "out.iso") };
        command.write().unwrap();
        let (_, layout) = open(&command.output).unwrap();
        assert!(layout.members().unwrap()[LIVE_CONFIG].starts_with(b"{"));
        assert!(layout.kernel_args.unwrap().current.ends_with("metal a=1 b c"));
        assert_eq!(fs::metadata(&command.output).unwrap().mode() & 0o077, 0);
    }

    #[test]
    fn a_refusal_leaves_every_file_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, mine) = (folder.path(), folder.path().join("mine"));
        fs::write(&mine, "variant: fcos").unwrap();
        let forced = |output| Customize { force: true, ..command(folder, output) };
        for (command, cause) in [
            (command(folder, "mine"), "already exists"),
            (forced("./in.iso"), "is the input"),
            (forced("."), "not a regular file"),
            (forced("missing/out.iso"), "missing/out.iso"),
            (Customize { karg: vec!["a;b".into()], ..forced("mine") }, "--karg"),
            (Customize { karg: vec!["quiet ".repeat(200)], ..forced("mine") }, "no room"),
            (Customize { live_config: Some(mine.clone()), ..forced("mine") }, "butane"),
            (Customize { iso: mine.clone(), ..forced("out.iso") }, "mine is not an ISO"),
        ] {
            let error = format!("{:#}", command.write().unwrap_err());
            assert!(error.contains(cause), "{error}");
            assert_eq!((fs::read_dir(folder).unwrap().count(), fs::read(&mine).unwrap().len()), (2, 13));
        }
        forced("mine").write().unwrap();
        assert!(open(&mine).unwrap().1.check_pristine().is_err());
    }
}
