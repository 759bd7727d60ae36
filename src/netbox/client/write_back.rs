//! Telling NetBox how an enrollment ended.

use http::header::{ETAG, HeaderMap, IF_MATCH};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::{DEVICES, NetBox, pair, without_config_context};
use crate::model::source::{DeviceStatus, NetBoxAccess, SourceSpec};
use crate::model::text::one_line;
use crate::netbox::NetBoxError;

const JOURNAL: &str = "extras/journal-entries";

/// How an enrollment ended, for the device's page.
pub struct EnrollmentResult {
    pub succeeded: bool,
    /// One line that no other outcome has, by which a repeated write is recognised.
    pub headline: String,
    pub details: String,
}

impl NetBox {
    /// Safe to repeat. It leaves a status that a person has set meanwhile, and does nothing if the device is gone.
    pub async fn write_back(
        &self,
        source: &SourceSpec,
        device: u64,
        outcome: &EnrollmentResult,
    ) -> Result<(), NetBoxError> {
        let (access, statuses) = (&source.netbox, &source.devices.statuses);
        let mut url = access.endpoint(&format!("{DEVICES}/{device}"));
        url.query_pairs_mut().extend_pairs(without_config_context());
        let (headers, current): (_, Value) = match self.send(access, self.0.get(url.clone())).await {
            // A proxy or a wrong URL answers 404 too, and then the list fails as well.
            Err(error) if error.has_status(StatusCode::NOT_FOUND) => {
                return self.count(access, Vec::new()).await.map(drop);
            }
            reply => reply?,
        };
        let is_current = |status: &DeviceStatus| current["status"]["value"] == status.as_str();
        let is_ours = is_current(&statuses.enroll) || statuses.failed.as_ref().is_some_and(is_current);
        let wanted = if outcome.succeeded { &statuses.ready } else { &statuses.failed };
        if let Some(wanted) = wanted.as_ref().filter(|wanted| is_ours && !is_current(wanted)) {
            let unchanged: HeaderMap = headers.get(ETAG).map(|tag| (IF_MATCH, tag.clone())).into_iter().collect();
            self.send::<Value>(access, self.0.patch(url).headers(unchanged).json(&json!({"status": wanted}))).await?;
        }
        if source.devices.journal { self.add_journal_entry(access, device, outcome).await } else { Ok(()) }
    }

    async fn add_journal_entry(
        &self,
        access: &NetBoxAccess,
        device: u64,
        outcome: &EnrollmentResult,
    ) -> Result<(), NetBoxError> {
        let query = [pair("assigned_object_type", "dcim.device"), pair("assigned_object_id", device)];
        let entries: Vec<Value> = self.list(access, JOURNAL, &query).await?;
        if entries
            .iter()
            .any(|entry| entry["comments"].as_str().is_some_and(|text| text.starts_with(&outcome.headline)))
        {
            return Ok(());
        }
        // The details can quote a BMC, and NetBox renders Markdown: indented, they stay text.
        let details: String = outcome.details.lines().map(|line| format!("\n    {}", one_line(line, 1000))).collect();
        let entry = json!({
            "assigned_object_type": "dcim.device",
            "assigned_object_id": device,
            "kind": if outcome.succeeded { "success" } else { "danger" },
            "comments": format!("{}\n{details}", outcome.headline),
        });
        self.send::<Value>(access, self.0.request(Method::POST, access.endpoint(JOURNAL)).json(&entry)).await.map(drop)
    }
}
