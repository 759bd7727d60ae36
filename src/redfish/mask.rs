//! Replacing what identifies a machine or its site with made-up values of the same shape.

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::resource::meaningful;

/// Properties whose text is an identifier, however it looks. The second group also covers all that is inside them.
static PRIVATE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(?i)serial_?(number|num|no)?$|^sn$|ppid|servicetag|servicecode|assettag|^sku$|^nodeid$|uuid|guid|\
         durablename$|wwn|wwid|wwpn|eui|nqn|iqn|sasaddress|macaddr|hostname|fqdn|domainname|dnsname|servername|\
         ^image(name)?$|booturi$|^host$|^path$|^user(name)?$|password$|licensekey|token$|secret|community|certificatestring|\
         publickey|fingerprint|duid|serviceidentification|^(postaladdress|placement|contacts?|nameservers)$",
    )
});

/// Identifiers that are known by their shape, in any text: a URL's host, UUID, MAC, IPv6 or IPv4 address.
static SHAPED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(?i-u)(?<scheme>[a-z]+://)[a-z0-9._:@%\\[\\]-]+|(?<uuid>[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})|\
         (?<colons>[0-9a-f]*(:[0-9a-f]*){2,})|(?<dashes>\\b[0-9a-f]{2}(-[0-9a-f]{2}){5}\\b)|\\b\\d{1,3}(\\.\\d{1,3}){3}\\b",
    )
});

static WORD: LazyLock<Regex> = LazyLock::new(|| pattern("[0-9A-Za-z]+"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

/// One value always gets the same stand-in, so links whose path holds a serial number still lead somewhere.
pub(super) fn mask(mut resources: BTreeMap<String, Value>) -> BTreeMap<String, Value> {
    let mut masks = Masks::default();
    for body in resources.values_mut() {
        visit(body, "", false, &mut |_, private, text| masks.learn(private, text));
    }
    for body in resources.values_mut() {
        visit(body, "", false, &mut |key, private, text| *text = masks.apply(key, private, text));
    }
    resources.into_iter().map(|(path, body)| (masks.apply("", false, &path), body)).collect()
}

fn visit(value: &mut Value, key: &str, inherited: bool, each: &mut impl FnMut(&str, bool, &mut String)) {
    let private = !key.contains('@') && (inherited || PRIVATE.is_match(key));
    match value {
        Value::String(text) => each(key, private, text),
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, key, private, each)),
        Value::Object(object) => {
            let covers = private && !object.contains_key("@odata.id") && !object.contains_key("target");
            object.iter_mut().for_each(|(key, inner)| visit(inner, key, covers, each));
        }
        _ => {}
    }
}

#[derive(Default)]
struct Masks {
    numbers: HashMap<String, u32>,
    /// Identifiers that are also replaced where they are a word of a longer text.
    words: HashMap<String, String>,
}

impl Masks {
    fn number(&mut self, text: &str) -> u32 {
        let next = u32::try_from(self.numbers.len() + 1).unwrap_or(u32::MAX);
        *self.numbers.entry(text.to_ascii_lowercase().replace([':', '-'], "")).or_insert(next)
    }

    fn learn(&mut self, private: bool, text: &str) {
        let word = text.trim().replace(':', "");
        // A short or plain word may well be an id or a value of Redfish's own.
        let distinctive = word.len() >= 6 && word.contains(|c: char| c.is_ascii_digit());
        if private && distinctive && meaningful(&text.into()).is_some() {
            let stand_in = self.opaque(&word);
            self.words.insert(word.to_ascii_lowercase(), stand_in);
        }
    }

    fn opaque(&mut self, text: &str) -> String {
        let (number, digits) = (self.number(text), text.replace([':', '-'], ""));
        match digits.len() >= 12 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => format!("02{number:0width$X}", width = digits.len().min(64) - 2),
            false => format!("MASKED{number:04}"),
        }
    }

    fn apply(&mut self, key: &str, private: bool, text: &str) -> String {
        if key.starts_with("@odata.") && key != "@odata.id" {
            return text.to_owned();
        }
        if private && meaningful(&text.into()).is_some() {
            let whole = SHAPED.captures(text.trim()).filter(|found| found[0].len() == text.trim().len());
            return whole.and_then(|found| self.shaped(key, &found)).unwrap_or_else(|| self.opaque(text.trim()));
        }
        let text = SHAPED.replace_all(text, |found: &Captures| self.shaped(key, found).unwrap_or(found[0].to_owned()));
        let stand_in = |found: &Captures| self.words.get(&found[0].to_ascii_lowercase()).cloned();
        WORD.replace_all(&text, |found: &Captures| stand_in(found).unwrap_or(found[0].to_owned())).into_owned()
    }

    fn shaped(&mut self, key: &str, found: &Captures) -> Option<String> {
        let text = &found[0];
        meaningful(&text.into())?;
        let number = self.number(text);
        let [_, high, middle, low] = number.to_be_bytes();
        let is_version = ["version", "firmware", "revision"].iter().any(|word| key.to_lowercase().contains(word));
        if let Some(scheme) = found.name("scheme") {
            Some(format!("{}host{number}.example", scheme.as_str()))
        } else if found.name("uuid").is_some() {
            Some(format!("00000000-0000-4000-8000-{number:012x}"))
        } else if text.len() == 17 && text.split([':', '-']).all(|part| part.len() == 2) {
            Some(format!("02:00:00:{high:02x}:{middle:02x}:{low:02x}"))
        } else if text.parse::<Ipv6Addr>().is_ok() {
            Some(format!("2001:db8::{:x}", number & 0xffff))
        } else {
            let address = text.parse::<Ipv4Addr>().ok().filter(|_| !is_version)?;
            (address.octets()[0] != 255).then(|| format!("198.18.{middle}.{low}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn identifiers_go_wherever_they_stand_and_the_rest_stays() {
        let body = json!({
            "@odata.id": "/redfish/v1/Systems/QSB7410", "SerialNumber": "QSB7410 ", "Name": "idrac-qsb7410",
            "UUID": "4C4C4544-0035-3410-8050-C6C04F314733", "HostName": "db.corp.test", "SKU": "To be filled by O.E.M.",
            "Oem": {"Note": "at 10.1.2.3, fe80::1a2b, AC:1F:6B:18:A4:5A or https://bmc.corp.test/x"},
            "Location": {"PostalAddress": {"City": "Leeds"}}, "Image": "http://10.1.2.3/m/token.iso",
            "Boot": {"HttpBootUri": "http://10.1.2.3:8081/m/token.iso"},
            "FirmwareVersion": "2.75.75.75", "DateTime": "2024-01-02T10:11:12", "PowerState": "On",
        });
        let masked = mask(BTreeMap::from([("/redfish/v1/Systems/QSB7410".to_owned(), body)]));
        let text = serde_json::to_string(&masked).unwrap().to_lowercase();
        for private in ["qsb7410", "4c4c4544", "corp.test", "10.1.2.3", "1a2b", "ac:1f", "leeds", "token"] {
            assert!(!text.contains(private), "{private} in {text}");
        }
        let (path, body) = masked.first_key_value().unwrap();
        assert_eq!(body["@odata.id"], **path);
        assert!(uuid::Uuid::parse_str(body["UUID"].as_str().unwrap()).is_ok());
        for kept in ["2.75.75.75", "2024-01-02t10:11:12", "to be filled", "\"on\""] {
            assert!(text.contains(kept), "{kept} not in {text}");
        }
    }
}
