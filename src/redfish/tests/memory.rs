//! What one conversation leaves for the next: the slot that worked, and the settings to change back.

use serde_json::json;

use super::*;
use crate::sim::bmc::PolicyChange;
use crate::sim::bmc::Quirk::*;
use crate::sim::bmc::Vendor::*;

fn slots(sim: &SimBmc) -> Vec<String> {
    sim.media().into_keys().collect()
}

#[tokio::test]
async fn a_second_boot_takes_the_slot_of_the_first_with_or_without_its_notes() {
    let (sim, target) = start(running(Cisco).with(ConsoleSlotsFirst)).await;
    let mut notes = BmcNotes::default();
    boot_noting(&bmcs(), &target, &foreign().into(), &mut notes).await.unwrap();
    boot(&target).await.unwrap();
    assert_eq!((slots(&sim), sim.inserted()), (vec!["Slot_2".into()], urls().http));

    let before = sim.writes().len();
    boot_noting(&bmcs(), &target, &foreign().into(), &mut notes).await.unwrap();
    assert_eq!((slots(&sim), sim.inserted()), (vec!["Slot_2".into()], Some(foreign())));
    assert!(sim.writes()[before..].iter().all(|write| !write.contains("Slot_0")), "{:?}", sim.writes());

    bmcs().connect_without_media(&target).await.unwrap().release_unknown().await.unwrap();
    assert_eq!(slots(&sim), [""; 0]);
}

#[tokio::test]
async fn an_image_whose_name_is_hidden_is_ejected_from_the_slot_that_took_it() {
    let (sim, target) = start(running(Standard).with(ConsoleSlotsFirst).with(HidesImage)).await;
    let mut notes = BmcNotes::default();
    boot_noting(&bmcs(), &target, &urls(), &mut notes).await.unwrap();
    release_recalling(&target, &mut notes).await.unwrap();
    assert_eq!(slots(&sim), [""; 0]);
}

#[tokio::test]
async fn settings_are_changed_back_after_the_eject() {
    for (spec, setting, during, afterwards) in [
        (running(Grace).with(VerifiesCertificate), "VerifyCertificate", json!(false), json!(true)),
        (running(Ami).with(RemoteMediaOff), "RMediaState", json!("Enable"), json!("Disable")),
        (
            running(Standard).with(SessionsOnly).with(EjectsAtLogout(Some(PolicyChange::ByPatch))),
            "EjectPolicy",
            json!("Persistent"),
            json!("Session"),
        ),
    ] {
        let ((sim, target), mut notes) = (start(spec).await, BmcNotes::default());
        // The second finds the setting changed already.
        for _ in 0..2 {
            boot_noting(&bmcs(), &target, &urls(), &mut notes).await.unwrap();
        }
        assert_eq!((sim.setting(setting), sim.inserted().is_some()), (during, true));
        assert_eq!(release_recalling(&target, &mut notes).await.unwrap(), [""; 0]);
        assert_eq!((sim.setting(setting), sim.inserted(), notes), (afterwards, None, BmcNotes::default()));
    }
}

#[tokio::test]
async fn a_setting_that_cannot_be_changed_back_is_named() {
    let (sim, target) = start(running(Grace).with(VerifiesCertificate)).await;
    let mut notes = BmcNotes::default();
    boot_noting(&bmcs(), &target, &urls(), &mut notes).await.unwrap();
    bmcs().connect(&target).await.unwrap().eject().await.unwrap();
    sim.refuse_writes("USB1", 400);
    assert!(release_recalling(&target, &mut notes).await.unwrap()[0].contains("VerifyCertificate back"));
}

#[tokio::test]
async fn an_http_boot_leaves_no_url_and_a_pxe_boot_no_override() {
    for vendor in [Standard, Ami, SupermicroX13] {
        for (boot, booted) in
            [(BootMethod::Http, Booted::Http { url: urls().http.unwrap() }), (BootMethod::Ipxe, Booted::Pxe)]
        {
            let (sim, target) = start(holding(vendor, &["CD9"]).with(HttpBoot).with(AlwaysContinuous)).await;
            let (target, mut notes) = (Target { boot, ..target }, BmcNotes::default());
            boot_noting(&bmcs(), &target, &urls(), &mut notes).await.unwrap();
            assert_eq!(*sim.boots().borrow(), (1, booted), "{vendor:?}");
            release_recalling(&target, &mut notes).await.unwrap();
            sim.reboot();
            assert_eq!((sim.boots().borrow().1.clone(), slots(&sim).len()), (Booted::Disk, 1), "{vendor:?}");
            assert!(!sim.setting("HttpBootUri").to_string().contains(TOKEN));
        }
    }
}

#[tokio::test]
async fn a_method_that_is_not_offered_is_refused_with_those_that_are() {
    let (sim, target) = start(running(Standard).with(NoSlots)).await;
    for (boot, code) in
        [(BootMethod::VirtualMedia, "bmc_no_virtual_media"), (BootMethod::Http, "bmc_boot_method_unsupported")]
    {
        let failure = super::boot(&Target { boot, ..target.clone() }).await.unwrap_err().failure();
        assert!(failure.code.as_str() == code && failure.message.ends_with("offers are ipxe, manual"), "{failure:?}");
    }
    assert_eq!(sim.writes(), [""; 0]);
}
