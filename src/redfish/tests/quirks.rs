//! One test for each way in which BMCs are known to misbehave. Those on `Standard` get no help from a vendor's profile.

use super::*;
use crate::sim::bmc::Quirk::*;
use crate::sim::bmc::Vendor::*;
use crate::sim::bmc::{Naming, PolicyChange};

async fn assert_boots(spec: BmcSpec) {
    let (sim, target) = start(spec).await;
    if let Err(error) = boot(&target).await {
        panic!("{error}\n{:#?}", sim.writes());
    }
    assert!(runs_our_iso(&sim) && sim.inserted().is_some(), "{:#?}", sim.writes());
    if let Err(error) = release(&target).await {
        panic!("{error}\n{:#?}", sim.writes());
    }
    assert_eq!((sim.inserted(), sim.open_sessions(), sim.rejected_logins()), (None, 0, 0));
}

/// We boot it, and a naive client does not.
macro_rules! boots_only_with_care {
    ($($name:ident: $spec:expr, [$($quirk:expr),*];)*) => {$(
        #[tokio::test]
        async fn $name() {
            let spec = $spec$(.with($quirk))*;
            assert!(!naive::boots(spec.clone()).await, "the simulator lets a naive client through");
            assert_boots(spec).await;
        }
    )*};
}

/// These trip a client that reads state back or follows what is advertised, which the naive one does not do.
macro_rules! boots {
    ($($name:ident: $spec:expr, [$($quirk:expr),*];)*) => {$(
        #[tokio::test]
        async fn $name() {
            assert_boots($spec$(.with($quirk))*).await;
        }
    )*};
}

boots_only_with_care! {
    a_system_without_a_reset_action_is_passed_over: running(Standard), [AcceleratorBoard];
    the_systems_own_manager_is_used: running(Standard), [ForeignManager];
    a_manager_is_found_by_the_servers_it_claims: running(Standard), [ForeignManager, NoManagedBy];
    a_console_slot_is_passed_over: running(Standard), [ConsoleSlot];
    slots_with_no_action_or_a_405_are_passed_over: running(Standard), [UselessSlots];
    pages_are_followed: running(Standard), [Paged, AcceleratorBoard, ConsoleSlot];
    odd_types_are_read: holding(Standard, &["Cd"]), [OddTypes];
    links_to_another_host_are_read_as_paths: running(Standard), [AbsoluteLinks, InsertIsTask];
    redirects_within_the_bmc_are_followed: running(Standard), [TrailingSlashes];

    optional_parameters_are_left_out: running(Standard), [RefusesOptionalParameters];
    a_parameter_named_in_related_properties_is_added: running(Standard), [Requires("TransferProtocolType", Naming::RelatedProperties)];
    a_parameter_named_in_message_arguments_is_added: running(Standard), [Requires("TransferMethod", Naming::MessageArgs)];
    parameters_named_in_text_are_added_in_turn: running(Standard),
        [Requires("TransferProtocolType", Naming::Text), Requires("TransferMethod", Naming::Text)];
    a_parameter_named_in_an_html_page_is_added: running(Standard), [HtmlErrors, Requires("TransferMethod", Naming::Text)];
    a_media_type_that_is_demanded_is_sent: running(Grace), [Requires("MediaType", Naming::MessageArgs)];
    blank_actions_are_called_where_they_belong: holding(Standard, &["Cd"]), [BlankActions];
    an_empty_list_of_actions_stands_for_the_standard_ones: holding(Standard, &["Cd"]), [EmptyActions];
    console_slots_that_come_first_are_passed_over: running(Standard), [ConsoleSlotsFirst];
    an_ilo_that_refuses_overrides_boots_by_its_slot: running(Ilo5), [RefusesOverride];
    a_dead_settings_link_is_no_settings_object: running(Idrac9), [NoBootAction, DeadLinks];
    an_import_that_completes_with_errors_makes_way_for_the_override: running(Idrac9), [ImportCompletesWithErrors];
    a_parameter_named_under_message_value_is_added: running(Standard), [ErrorTextInValue, Requires("MediaType", Naming::Text)];
    a_parameter_that_is_not_named_is_guessed: running(Standard), [Requires("TransferProtocolType", Naming::Nowhere)];
    a_parameter_advertised_as_required_is_sent: running(Standard), [AdvertisesRequiredProtocol];
    a_dummy_login_is_sent_when_demanded: running(Ami), [Requires("UserName", Naming::MessageArgs), Requires("Password", Naming::MessageArgs)];
    an_image_that_is_only_noted_is_mounted: running(Standard), [MountsOnlyIfInserted];

    a_full_slot_is_emptied_on_an_idrac: holding(Idrac9, &["1"]), [];
    a_full_slot_is_emptied_on_an_ilo: holding(Ilo5, &["2"]), [];
    a_full_slot_is_emptied_by_a_vendors_action: holding(Ilo4, &["2"]), [];
    a_full_slot_is_emptied_by_patch: holding(Xcc, &["EXT1"]), [];
    a_full_slot_is_emptied_by_unmounting: holding(SupermicroX10, &["CD1"]), [];
    a_full_slot_is_emptied_on_a_cimc: holding(Cisco, &["0"]), [];
    a_full_slot_is_emptied_by_disconnecting: holding(Huawei, &["CD"]), [];
    a_name_that_survives_an_eject_is_not_a_full_slot: holding(SupermicroX11, &["CD1"]), [];
    a_slot_is_read_again_for_its_actions: holding(Standard, &["Cd"]), [ActionsFollowState];
    a_slow_eject_is_waited_for: holding(Standard, &["Cd"]), [SlowEject];
    a_slow_eject_is_waited_for_on_an_idrac: holding(Idrac9, &["1"]), [SlowEject];
    an_eject_has_a_body: holding(Standard, &["Cd"]), [EjectNeedsBody];
    an_eject_that_complains_but_works_is_a_success: holding(Standard, &["Cd"]), [EjectComplains];
    the_word_none_is_not_an_image: running(Standard), [NoneForEmpty, EjectComplains];
    a_slow_insert_is_waited_for: running(Standard), [SlowInsert];
    a_slow_insert_is_waited_for_on_an_irmc: running(Fujitsu), [SlowInsert];
    a_task_that_is_missing_at_first_is_awaited: running(Standard), [InsertIsTask, SlowTasks];
    a_slow_import_is_awaited_before_power_on: running(Idrac8), [SlowTasks];
    https_is_tried_when_http_is_refused: running(Standard), [HttpsOnly];
    certificate_checks_are_switched_off_for_https_media: running(Standard), [HttpsOnly, VerifiesCertificate];
    a_flaky_mount_is_repeated: running(Huawei), [FlakyMount];
    remote_media_is_switched_on: running(Ami), [RemoteMediaOff];

    a_write_whose_reply_is_lost_is_read_back: holding(Standard, &["Cd"]), [DropsReplies];
    the_power_button_is_not_pressed_twice_for_a_lost_reply: running(Standard), [PowerButtonOnly, DropsReplies, SlowPower];
    lost_replies_of_a_mount_configuration_are_read_back: running(SupermicroX10), [DropsReplies];
    the_required_headers_are_sent: running(Standard), [StrictHeaders];
    a_dead_connection_is_replaced: running(Standard), [ShortConnections];
    a_bmc_that_is_not_ready_is_asked_again: running(Standard), [NotReady];
    an_idrac_that_is_not_ready_is_asked_again: running(Idrac9), [NotReady];
    a_weak_etag_is_made_strong: running(Standard), [EtagMustBeStrong];
    a_refused_etag_is_left_out: running(Standard), [EtagRefused];
    an_empty_etag_is_not_sent: running(Standard), [EtagEmpty];
    a_star_is_sent_when_there_is_no_etag: running(Standard), [EtagStarOnly];

    basic_is_used_without_sessions: running(Standard), [NoSessions];
    basic_is_used_when_sessions_are_full: running(Idrac9), [SessionsFull, NoChallenge];
    basic_is_used_when_the_login_is_not_allowed: running(Standard), [SessionsBroken, NoChallenge];
    an_expired_session_is_renewed: running(Standard), [SessionsExpire, SessionsOnly];
    a_login_carries_no_other_credentials: running(Standard), [LoginRefusesBasic, SessionsOnly];
    the_login_goes_where_the_root_says: running(Idrac8), [SessionsOnly];

    the_override_goes_to_a_settings_object_that_holds_it: running(Standard), [OverrideInSettings];
    the_override_goes_where_a_refusal_points: running(Standard), [FutureStateOnly];
    the_override_goes_to_the_future_state_with_its_own_etag: running(Ami), [FutureStateOnly];
    the_override_goes_to_settings_when_the_system_is_read_only: running(Idrac10), [NoBootAction];
    the_override_stands_in_for_a_missing_import: running(Idrac9), [NoBootAction];
    a_mode_that_is_demanded_is_sent: running(Standard), [NeedsAllBootFields];
    a_mode_that_was_reset_is_restored: running(Standard), [ResetsOmittedMode];
    a_mode_that_is_refused_is_left_out: running(SupermicroX10), [RefusesMode];
    unchanged_fields_are_left_out_when_refused: running(Standard), [RefusesUnchangedEnabled];
    a_running_job_is_waited_out: running(Idrac9), [JobRunning];
    a_slow_power_change_is_waited_for: running(Standard), [SlowPower];
    an_early_power_on_is_repeated_on_an_idrac: running(Idrac10), [NeedsRestBeforePowerOn];
    an_early_power_on_is_repeated_on_an_ilo: running(Ilo5), [NeedsRestBeforePowerOn];
    advertised_slots_outrank_the_brands: running(Idrac9), [ConsoleSlot];
    a_machine_that_is_off_is_not_powered_off: BmcSpec::new(Standard, 1), [];
    a_system_with_no_serial_or_mode_boots: running(Grace), [Anonymous];
}

boots! {
    plain_http_is_spoken: running(Standard), [PlainHttp];
    a_root_behind_the_login_is_read: running(Standard), [RootNeedsLogin];
    an_etag_is_found_in_the_body: running(Standard), [EtagInBodyOnly];
    a_slot_without_media_types_is_used: running(Standard), [NoMediaTypes];
    a_missing_list_of_targets_forbids_nothing: running(Standard), [NoAllowableTargets];
    a_settings_object_without_the_override_is_left_alone: running(Standard), [SettingsWithoutOverride];
    once_may_read_back_as_continuous: running(Standard), [AlwaysContinuous];
    an_eject_policy_is_changed_beforehand: running(Standard), [SessionsOnly, EjectsAtLogout(Some(PolicyChange::ByPatch))];
    an_eject_policy_is_changed_with_the_insert: running(Standard), [SessionsOnly, EjectsAtLogout(Some(PolicyChange::WithInsert))];
    a_challenge_that_is_cut_short_still_asks_for_basic: running(Standard), [CutsDenialsShort];
    a_hidden_image_is_taken_for_ours: running(Standard), [HidesImage];
}

#[derive(PartialEq)]
enum Left {
    Untouched,
    Unbooted,
}

/// It cannot be booted, and the error has this code and these words.
macro_rules! refused {
    ($($name:ident: $vendor:expr, [$($quirk:expr),*] => $left:ident, $code:literal, $words:literal;)*) => {$(
        #[tokio::test]
        async fn $name() {
            assert_refused(running($vendor)$(.with($quirk))*, Left::$left, $code, $words).await;
        }
    )*};
}

async fn assert_refused(spec: BmcSpec, left: Left, code: &str, words: &str) {
    let (sim, target) = start(spec).await;
    let failure = boot(&target).await.unwrap_err().failure();
    assert!(failure.code.as_str() == code && failure.to_string().contains(words), "{failure:?}");
    assert!(!format!("{failure:?}").contains(TOKEN), "{failure:?}");
    assert_eq!((sim.boots().borrow().0, sim.open_sessions()), (0, 0));
    assert!(left != Left::Untouched || sim.writes().is_empty(), "{:?}", sim.writes());
    assert!(sim.writes().len() <= 25 && sim.requests() <= 150, "{} requests: {:?}", sim.requests(), sim.writes());
}

refused! {
    two_real_systems_need_a_path: Standard, [TwoNodes] => Untouched, "bmc_several_systems", "/redfish/v1/Systems/other";
    endless_pages_are_cut_short: Standard, [EndlessPages] => Untouched, "bmc_bad_reply", "64 pages";
    a_huge_reply_is_cut_short: Standard, [HugeRoot] => Untouched, "bmc_not_redfish", "4 MiB";
    a_redirect_to_another_origin_is_not_followed: Standard, [RedirectsAway] => Untouched, "bmc_redirected", "elsewhere.invalid";
    no_cd_target_is_found_beforehand: Standard, [NoCdTarget] => Untouched, "bmc_no_cd_boot", "None, Pxe, Hdd";
    an_old_idrac_is_not_sent_to_its_physical_drive: Idrac8, [NoBootAction] => Untouched, "bmc_no_cd_boot", "firmware";
    an_xcc_without_slots_points_to_its_licence: Xcc, [NoSlots] => Untouched, "bmc_no_virtual_media", "Enterprise licence";
    an_ilos_missing_licence_is_found_beforehand: Ilo5, [NoLicence] => Untouched, "bmc_licence_missing", "iLO Advanced";
    a_licence_for_all_of_redfish_is_named: SupermicroX13, [RedfishNeedsLicence] => Untouched, "bmc_licence_missing", "DCMS";
    advertised_nfs_only_media_is_found_beforehand: Ami, [AdvertisesOnlyNfs] => Untouched, "bmc_media_protocol_unsupported", "NFS, CIFS";
    a_media_service_that_is_off_is_found_beforehand: Idrac9, [MediaServiceOff] => Untouched, "bmc_media_disabled", "switched off";
    a_factory_password_is_named: Standard, [FactoryPassword] => Untouched, "bmc_password_change_required", "change the account's password";
    a_factory_password_is_named_in_a_session: Ilo5, [FactoryPassword, SessionsOnly] => Untouched, "bmc_password_change_required", "PasswordChangeRequired";

    an_import_that_completes_with_errors_is_a_failure: Idrac8, [ImportCompletesWithErrors] => Unbooted, "bmc_refused", "SYS055";
    a_slot_that_will_eject_at_logout_is_named: Standard, [SessionsOnly, EjectsAtLogout(None)] => Unbooted, "bmc_no_effect", "EjectPolicy";
    an_unknown_field_points_to_the_profile: Standard, [Requires("Flavour", Naming::Text)] => Unbooted, "bmc_refused", "media.fields";
    an_old_ilos_missing_licence_is_named: Ilo4, [NoLicence] => Unbooted, "bmc_licence_missing", "LicenseKeyRequired";
    an_xccs_missing_licence_is_named: Xcc, [NoLicence] => Unbooted, "bmc_licence_missing", "XCC Enterprise";
    a_supermicros_missing_licence_is_named: SupermicroX11, [NoLicence, HtmlErrors] => Unbooted, "bmc_licence_missing", "Not licensed";
    a_refusal_with_status_200_is_named: Standard, [NoLicence, ErrorsLookLikeSuccess] => Unbooted, "bmc_licence_missing", "not installed";
    disabled_media_is_named: Ilo5, [MediaDisabled] => Unbooted, "bmc_media_disabled", "Access Settings";
    detached_media_is_named: Idrac9, [MediaDetached] => Unbooted, "bmc_media_in_use", "AutoAttach";
    the_console_plug_in_is_suspected: Idrac9Early, [ConsolePluginInTheWay] => Unbooted, "bmc_internal_error", "eHTML5";
    an_unreachable_iso_is_named: Idrac9, [CannotFetch] => Unbooted, "bmc_cannot_fetch_media", "RAC0720";
    a_failed_task_is_named: Cisco, [CannotFetch] => Unbooted, "bmc_cannot_fetch_media", "task failed";
    nfs_only_media_is_named_on_an_ibmc: Huawei, [NfsOnly] => Unbooted, "bmc_media_protocol_unsupported", "only NFS";
    nfs_only_media_is_named_on_a_megarac: Ami, [NfsOnly] => Unbooted, "bmc_media_protocol_unsupported", "only NFS";
    pending_changes_are_not_applied: Idrac9, [ChangesPending] => Unbooted, "bmc_changes_pending", "LC068";
    a_stuck_idrac_is_named: Idrac9, [Stuck] => Unbooted, "bmc_busy", "racreset";
    an_endless_task_is_given_up: Idrac9, [EndlessTasks] => Unbooted, "bmc_job_running", "did not end";
    an_ignored_insert_is_noticed: Standard, [IgnoresInsert] => Unbooted, "bmc_no_effect", "stays empty";
    an_ignored_override_is_noticed: Standard, [IgnoresOverride] => Unbooted, "bmc_no_effect", "one-time boot";
    an_ignored_power_off_is_noticed: Standard, [IgnoresPower] => Unbooted, "bmc_no_effect", "still On";
}

#[tokio::test]
async fn a_host_can_override_the_boot_target() {
    let spec = running(SupermicroX13).with(PlainCd);
    let (sim, target) = start(spec.clone()).await;
    let advice = boot(&target).await.unwrap().other_boot_targets().unwrap();
    assert_eq!(*sim.boots().borrow(), (1, Booted::Disk));
    assert!(advice.contains("told to boot UsbCd") && advice.contains(r#""targets": ["Cd"]"#), "{advice}");

    let (sim, target) = start(spec).await;
    boot(&Target { profile_overrides: overrides(serde_json::json!({"boot": {"targets": ["Cd"]}})), ..target })
        .await
        .unwrap();
    assert!(runs_our_iso(&sim));
}

#[tokio::test]
async fn a_profile_can_add_a_field_to_the_insert() {
    let (sim, target) = start(running(Standard).with(Requires("Flavour", Naming::Nowhere))).await;
    let profile_overrides = overrides(serde_json::json!({"media": {"fields": {"Flavour": "Plain"}}}));
    boot(&Target { profile_overrides, ..target }).await.unwrap();
    assert!(runs_our_iso(&sim));
}

#[tokio::test]
async fn a_scheme_that_the_slot_does_not_take_is_found_beforehand() {
    let (sim, target) = start(running(Standard).with(AdvertisesRequiredProtocol)).await;
    let error = boot_from(&bmcs(), &target, &MediaUrls { https: None, ..urls() }).await.unwrap_err();
    assert_eq!((error.code().as_str(), sim.writes()), ("bmc_media_protocol_unsupported", vec![]));
}

#[tokio::test]
async fn an_idracs_404_is_not_about_the_iso() {
    let (sim, target) = start(running(Idrac9).with(DeadLinks)).await;
    let mistyped = format!("{}/redfish/v1/Systems/1", sim.address()).parse().unwrap();
    let error = boot(&Target { address: mistyped, ..target.clone() }).await.unwrap_err();
    assert!(
        error.code().as_str() == "bmc_system_not_found" && error.to_string().contains("System.Embedded.1"),
        "{error}"
    );
    let (machine, _) = bmcs().connect(&target).await.unwrap().inventory().await;
    assert_eq!((&machine.macs, &machine.drives), (&sim.spec().macs, &sim.spec().drives));
}

#[tokio::test]
async fn without_its_profile_an_old_idrac_boots_its_disk() {
    let (sim, target) = start(running(Idrac8)).await;
    boot(&Target { profile: "standard".parse().ok(), ..target }).await.unwrap();
    assert_eq!(*sim.boots().borrow(), (1, Booted::Disk));
}

#[tokio::test]
async fn an_override_during_post_is_retried_and_then_named() {
    let (sim, target) = start(running(Ilo5)).await;
    let error = bmcs().connect(&target).await.unwrap().boot_once(&urls()).await.unwrap_err();
    assert!(error.is_transient() && error.to_string().contains("UnableToModifyDuringSystemPOST"), "{error}");
    assert!((6..20).contains(&sim.writes().len()));
}

#[tokio::test]
async fn a_long_url_is_named_as_a_cause() {
    let (_sim, target) = start(running(Idrac9)).await;
    let url = Url::parse(&format!("http://boot.invalid/{}.iso", "x".repeat(300))).unwrap();
    assert!(boot_from(&bmcs(), &target, &url.into()).await.unwrap_err().hint().contains("short URL"));
}

#[tokio::test]
async fn an_idrac_mounts_only_from_a_server_with_ranges() {
    use axum::routing::get;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let ranged = async |headers: http::HeaderMap| match headers.contains_key("range") {
        true => (http::StatusCode::PARTIAL_CONTENT, "i"),
        false => (http::StatusCode::OK, "iso"),
    };
    let router = axum::Router::new().route("/ranged.iso", get(ranged)).route("/whole.iso", get(async || "iso"));
    tokio::spawn(crate::net::serve::serve(listener, None, router, Default::default()));
    for (name, mounts) in [("ranged", true), ("whole", false)] {
        let (_sim, target) = start(running(Idrac9).with(ProbesImage)).await;
        let url = Url::parse(&format!("http://{address}/{name}.iso")).unwrap();
        match boot_from(&bmcs(), &target, &url.into()).await {
            Ok(_) => assert!(mounts),
            Err(error) => assert!(!mounts && error.hint().contains("range requests"), "{error}"),
        }
    }
}
