//! The live ISO that a release names in its CoreOS stream metadata, and how well an ISO fits a pool.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::error::ImageError;
use crate::model::image::ImageSource;
use crate::model::machine::Architecture;
use crate::model::text::one_line;

/// `data` is that of the ConfigMap `coreos-bootimages`. Its key `streams` maps OS streams such as `rhel-10` to their
/// metadata; older releases have only `stream`, the default one, whatever their pools say.
pub fn boot_image(
    data: &BTreeMap<String, String>,
    architecture: Architecture,
    os_stream: Option<&str>,
) -> Result<ImageSource, ImageError> {
    let stream = choose_stream(data, os_stream.filter(|name| !name.is_empty()))?;
    let disk = stream
        .pointer(&format!("/architectures/{architecture}/artifacts/metal/formats/iso/disk"))
        .ok_or_else(|| ImageError::NoBootImage(format!("lists no live ISO for {architecture}")))?;
    serde_json::from_value(json!({"url": disk["location"], "sha256": disk["sha256"]})).map_err(|error| {
        ImageError::NoBootImage(format!("has a bad entry for {architecture}: {}", one_line(&error.to_string(), 200)))
    })
}

fn choose_stream(data: &BTreeMap<String, String>, os_stream: Option<&str>) -> Result<Value, ImageError> {
    let mut streams: BTreeMap<String, Value> = parse(data, "streams")?.unwrap_or_default();
    let names = one_line(&streams.keys().map(String::as_str).collect::<Vec<_>>().join(", "), 200);
    if let Some(name) = os_stream.filter(|_| !streams.is_empty()) {
        let missing = || ImageError::NoBootImage(format!("has no OS stream \"{}\", only {names}", one_line(name, 80)));
        return streams.remove(name).ok_or_else(missing);
    }
    match (parse(data, "stream")?, streams.pop_first()) {
        (Some(stream), _) => Ok(stream),
        (None, Some((_, only))) if streams.is_empty() => Ok(only),
        (None, Some(_)) => Err(ImageError::NoBootImage(format!("has the OS streams {names}, and the pool names none"))),
        (None, None) => Err(ImageError::NoBootImage("holds no stream metadata".into())),
    }
}

fn parse<T: serde::de::DeserializeOwned>(data: &BTreeMap<String, String>, key: &str) -> Result<Option<T>, ImageError> {
    data.get(key)
        .map(|text| serde_json::from_str(text))
        .transpose()
        .map_err(|error| ImageError::NoBootImage(format!("has a bad \"{key}\": {}", one_line(&error.to_string(), 200))))
}

/// What an image was built for, or what a pool runs, as far as that is known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lineage {
    /// The major version of RHEL.
    rhel: Option<u16>,
    /// OpenShift's major and minor version.
    openshift: Option<(u16, u16)>,
    /// Its build is numbered by RHEL's version, as they are from OpenShift 4.19.
    is_from_4_19: bool,
}

/// Best first. A node boots its image once and then moves to its pool's OS, which an older image is made to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    SameRelease,
    /// Nothing that is known speaks against it.
    Plausible,
    OlderRelease,
    NewerRelease,
    OtherStream,
}

impl Lineage {
    /// From a volume ID or a file name: `rhcos-418.94.…`, `rhcos-9.6.…` or `rhcos-4.18.1-…`.
    pub fn of_image(name: &str) -> Self {
        let Some((first, second)) = name.strip_prefix("rhcos-").and_then(major_and_minor) else {
            return Self::default();
        };
        let (rhel, openshift) = match first {
            4 | 5 => return Self::of_pool(name.strip_prefix("rhcos-"), None),
            9..=39 => (first, None),
            41..=49 => (second / 10, Some((4, first - 40))),
            410..=499 if second < 100 => (second / 10, Some((4, first - 400))),
            _ => return Self::default(),
        };
        Self { rhel: Some(rhel), openshift, is_from_4_19: openshift.is_none() }
    }

    /// `os_stream` is such as `rhel-9`. Releases that name none have one each.
    pub fn of_pool(version: Option<&str>, os_stream: Option<&str>) -> Self {
        let openshift = version.and_then(major_and_minor);
        let rhel = match (os_stream, openshift) {
            (Some(stream), _) => stream.strip_prefix("rhel-").and_then(|major| major.parse().ok()),
            (None, Some((4, minor))) => Some(if minor < 13 { 8 } else { 9 }),
            (None, _) => None,
        };
        Self { rhel, openshift, is_from_4_19: false }
    }

    /// For the image that a control plane of this version lists.
    pub fn listed_by(self, version: Option<&str>) -> Self {
        Self { openshift: self.openshift.or(version.and_then(major_and_minor)), ..self }
    }

    pub fn fit(&self, pool: &Self) -> Fit {
        match (self.rhel.zip(pool.rhel), self.openshift, pool.openshift) {
            (Some((own, wanted)), ..) if own != wanted => Fit::OtherStream,
            (_, Some(own), Some(wanted)) if own == wanted => Fit::SameRelease,
            (_, Some(own), Some(wanted)) if own < wanted => Fit::OlderRelease,
            (_, Some(_), Some(_)) => Fit::NewerRelease,
            (_, None, Some(wanted)) if self.is_from_4_19 && wanted < (4, 19) => Fit::NewerRelease,
            _ => Fit::Plausible,
        }
    }
}

impl std::fmt::Display for Lineage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let release = self.openshift.map(|(major, minor)| format!("OpenShift {major}.{minor}"));
        let release = release.or(self.is_from_4_19.then(|| "OpenShift 4.19 or later".to_owned()));
        let parts: Vec<_> = release.into_iter().chain(self.rhel.map(|major| format!("RHEL {major}"))).collect();
        formatter.pad(&parts.join(" on "))
    }
}

fn major_and_minor(version: &str) -> Option<(u16, u16)> {
    let mut numbers = version.split(['.', '-']).map(|part| part.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stream(name: &str) -> Value {
        let disk =
            json!({"location": format!("https://example.com/{name}.iso"), "sha256": "0".repeat(64), "signature": "x"});
        json!({"architectures": {"x86_64": {"artifacts": {"metal": {"formats": {"iso": {"disk": disk}}}}}}})
    }

    fn choose(data: Value, architecture: Architecture, os_stream: Option<&str>) -> String {
        let data = data.as_object().unwrap().iter().map(|(key, value)| (key.clone(), value.to_string())).collect();
        boot_image(&data, architecture, os_stream).map_or_else(|error| error.to_string(), |source| source.file_name())
    }

    #[test]
    fn an_images_name_tells_how_it_fits_a_pool() {
        for (image, version, os_stream, expected) in [
            ("rhcos-418.94.202501221327-0", "4.18.3", None, Fit::SameRelease),
            ("rhcos-4.18.1-x86_64-live.x86_64.iso", "4.18.3", None, Fit::SameRelease),
            ("rhcos-416.94.202410211619-0", "4.18.3", Some("rhel-9"), Fit::OlderRelease),
            ("rhcos-418.94.202501221327-0", "4.17.0", None, Fit::NewerRelease),
            ("rhcos-9.6.20250523-0", "4.18.3", None, Fit::NewerRelease),
            ("rhcos-9.6.20250523-0", "4.21.3", Some("rhel-9"), Fit::Plausible),
            ("rhcos-9.6.20250523-0", "5.0.0", Some("rhel-10"), Fit::OtherStream),
            ("rhcos-10.2.20260101-0-live-iso.x86_64.iso", "4.21.3", None, Fit::OtherStream),
            ("rhcos-47.83.202103251640-0", "4.18.3", None, Fit::OtherStream),
            ("fedora-coreos-41.20250105.3.0", "4.21.3", Some("rhel-9"), Fit::Plausible),
            ("rhcos-99999.", "", None, Fit::Plausible),
        ] {
            assert_eq!(Lineage::of_image(image).fit(&Lineage::of_pool(Some(version), os_stream)), expected, "{image}");
        }
    }

    #[test]
    fn the_pools_stream_wins_and_is_never_swapped_for_another() {
        let streams = json!({"rhel-9": stream("nine"), "rhel-10": stream("ten")});
        let both = json!({"stream": stream("default"), "streams": streams});
        for (data, os_stream, expected) in [
            (both.clone(), Some("rhel-10"), "ten.iso"),
            (both.clone(), None, "default.iso"),
            (both.clone(), Some("rhel-11"), "no OS stream \"rhel-11\", only rhel-10, rhel-9"),
            (json!({"stream": stream("default")}), Some("rhel-9"), "default.iso"),
            (json!({"streams": {"rhel-10": stream("ten")}}), None, "ten.iso"),
            (json!({"streams": streams}), None, "the pool names none"),
            (json!({"streams": 7}), None, "bad \"streams\""),
            (json!({}), None, "no stream metadata"),
        ] {
            let found = choose(data, Architecture::X86_64, os_stream);
            assert!(found.contains(expected), "{found}");
        }
        assert!(choose(both, Architecture::Aarch64, None).contains("no live ISO for aarch64"));
    }
}
