//! The scripts that iPXE runs. Every URL in them is relative, so they hold whichever address the site's DHCP gave.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Path, RawQuery, State};
use axum::response::{IntoResponse, Response};
use http::header::CACHE_CONTROL;
use http::{HeaderMap, Method};
use percent_encoding::percent_decode_str;

use super::isos::ServedIsos;
use super::range;
use crate::enrollment::host_calls::CallError;
use crate::enrollment::network_boot::{self, Names};
use crate::net::serve::Public;

/// iPXE leaves `&` in a serial as it is, so that comes last.
const ASK: &str = "chain --autofree ipxe/host?uuid=${uuid}&mac=${netX/mac:hexhyp}&serial=${serial:uristring} || exit 1";
/// UEFI firmware tries its next boot entry only after a failure.
const BOOT_ON: &str = "exit 1";

fn script(commands: &str) -> Response {
    ([(CACHE_CONTROL, "no-store")], format!("#!ipxe\n{commands}\n")).into_response()
}

fn for_anyone(commands: &str) -> Response {
    (axum::Extension(Public), script(commands)).into_response()
}

pub async fn first_script() -> Response {
    for_anyone(ASK)
}

pub async fn host_script(
    State(isos): State<Arc<ServedIsos>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    RawQuery(query): RawQuery,
) -> Response {
    match own_commands(&isos, &names(query.as_deref().unwrap_or_default()), peer.ip().to_canonical()).await {
        Ok(commands) => script(&commands),
        Err(CallError::Dead) => for_anyone(BOOT_ON),
        Err(error) => error.into_response(),
    }
}

async fn own_commands(isos: &ServedIsos, names: &Names, peer: IpAddr) -> Result<String, CallError> {
    let secret = network_boot::admit_by_names(isos.service(), names, peer).await?;
    let (folder, files) = (secret.expose(), isos.pxe_files(secret.expose()).await?);
    // Under UEFI the kernel loads only the initrds that its line names.
    let kernel = format!("kernel {folder}/vmlinuz initrd=initrd.img {}", as_text(&files.kernel_line));
    Ok(format!("{kernel}\ninitrd {folder}/initrd.img\nboot"))
}

pub async fn file(
    State(isos): State<Arc<ServedIsos>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Path((secret, name)): Path<(String, String)>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response, CallError> {
    network_boot::admit_by_secret(isos.service(), &secret, peer.ip().to_canonical()).await?;
    let files = isos.pxe_files(&secret).await?;
    let served = match name.as_str() {
        "vmlinuz" => &files.kernel,
        "initrd.img" => &files.initrd,
        _ => return Err(CallError::Dead),
    };
    Ok(range::respond(served.clone(), &method, &headers))
}

fn names(query: &str) -> Names {
    let (others, serial) = query.split_once("serial=").unwrap_or((query, ""));
    let field = |name: &str| others.split('&').find_map(|pair| pair.strip_prefix(name)).unwrap_or_default();
    let [uuid, mac, serial] =
        [field("uuid="), field("mac="), serial].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
    Names { uuid, mac, serial }
}

/// iPXE knows no quotes, so `&&` or `#` inside a quoted value would end the command. It looks for those before it
/// expands settings, and one that is not set expands to nothing.
fn as_text(line: &str) -> String {
    let guard = |word: &str| if word.starts_with(['&', '|', ';', '#']) { "${rackjoin-nothing}" } else { "" };
    line.split_whitespace().map(|word| format!("{}{word}", guard(word))).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_serial_may_hold_anything() {
        let Names { uuid, mac, serial } = names("uuid=U&mac=52-54-00-00-00-01&serial=A%20B&uuid=x&serial=y");
        assert_eq!([uuid, mac, serial], ["U", "52-54-00-00-00-01", "A B&uuid=x&serial=y"]);
    }

    #[test]
    fn a_quoted_value_starts_no_command() {
        let words = as_text("note=\"a && shell ; b || c #d\"");
        assert!(words.split(' ').all(|word| !word.starts_with(['&', '|', ';', '#'])), "{words}");
        assert_eq!(words.replace("${rackjoin-nothing}", ""), "note=\"a && shell ; b || c #d\"");
    }
}
