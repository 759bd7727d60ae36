//! The ways in which a BMC can depart from the plain reading of Redfish. Delays are counted in requests, not time.

/// Where an error names the parameter that it is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    RelatedProperties,
    MessageArgs,
    Text,
    Nowhere,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PolicyChange {
    ByPatch,
    WithInsert,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quirk {
    // The tree.
    /// A System with no reset action is listed first.
    AcceleratorBoard,
    /// A second real System is listed.
    TwoNodes,
    /// The System's chassis is a sled in an enclosure, whose other sleds have BMCs of their own.
    Sled,
    /// That second System, or that enclosure, answers with this status.
    NeighbourAnswers(u16),
    /// Every System shows the serial number of their chassis.
    SharedSerial,
    /// The first Manager is another machine's, and has a CD slot of its own.
    ForeignManager,
    NoManagedBy,
    /// The first CD slot is the web console's, and answers 400.
    ConsoleSlot,
    /// One CD slot has no actions, and the next answers 405.
    UselessSlots,
    /// Two CD slots are the web console's, and answer 400. Two more take a URL.
    ConsoleSlotsFirst,
    /// Each action is listed as `{}`, and served where Redfish says that it goes.
    BlankActions,
    /// The same, with `"Actions": {}`.
    EmptyActions,
    /// The links to the System's settings object and to its first network card lead nowhere.
    DeadLinks,
    NoSlots,
    NoMediaTypes,
    /// No slots are listed until an action of the Manager switches remote media on.
    RemoteMediaOff,
    /// The insert action's description allows only NFS and CIFS.
    AdvertisesOnlyNfs,
    /// The insert action's description requires `TransferProtocolType`, and no error says so.
    AdvertisesRequiredProtocol,
    NoAllowableTargets,
    NoCdTarget,
    PowerButtonOnly,
    /// No manufacturer, serial number, boot mode or network cards.
    Anonymous,
    /// The System has no UUID, though the firmware does.
    NoUuid,
    /// Numbers for strings, strings for booleans, and lone values for lists.
    OddTypes,
    /// One member to a page.
    Paged,
    EndlessPages,
    HugeRoot,
    /// Links and `Location` name a host that is not the one we are reached at.
    AbsoluteLinks,
    /// A path without a trailing slash is redirected.
    TrailingSlashes,
    RedirectsAway,

    // HTTP and logins.
    PlainHttp,
    /// Refuses a request without `Accept` and `OData-Version`, or that asks for compression.
    StrictHeaders,
    /// A connection dies after a few requests.
    ShortConnections,
    /// Acts on every write, and then hangs up.
    DropsReplies,
    /// Someone has changed a BIOS setting, which waits for a restart.
    BiosChangeStaged,
    NoSessions,
    SessionsOnly,
    /// Takes Basic authentication, but its 401 does not say so.
    NoChallenge,
    SessionsFull,
    SessionsExpire,
    /// Answers 405 to a login at the advertised address.
    SessionsBroken,
    LoginRefusesBasic,
    LoginNeedsDomain,
    /// A wrong password gets 400, not 401.
    WrongPasswordIs400,
    /// A 401 ends in the middle of its body.
    CutsDenialsShort,
    /// The password is right, and must be changed before anything else is done.
    FactoryPassword,
    /// Errors have no id, and their text is under `message.value`.
    ErrorTextInValue,
    RootNeedsLogin,
    EtagRequired,
    /// Sends weak tags, and takes only their strong form.
    EtagMustBeStrong,
    EtagRefused,
    EtagEmpty,
    EtagInBodyOnly,
    /// Demands `If-Match` and sends no tag.
    EtagStarOnly,
    /// Errors have an id but no text.
    BareErrors,
    HtmlErrors,
    /// The first two tries of every write find it not ready.
    NotReady,
    Stuck,

    // Media.
    RefusesOptionalParameters,
    Requires(&'static str, Naming),
    /// Without `Inserted: true` the image is noted but not mounted.
    MountsOnlyIfInserted,
    /// Shows the old image for a while after an eject, and fails the first insert after that.
    SlowEject,
    SlowInsert,
    EjectNeedsBody,
    /// Ejects, and answers with an error.
    EjectComplains,
    /// An empty slot's image is the text "None".
    NoneForEmpty,
    /// An empty slot keeps `ImageName`, and only `ConnectedVia` says that it is empty.
    NameSurvivesEject,
    /// An empty slot lists only the insert action, and a full one only eject.
    ActionsFollowState,
    HidesImage,
    InsertIsTask,
    /// Tasks take a while, and cannot be found at first.
    SlowTasks,
    EndlessTasks,
    /// Answers that all is well, and does nothing.
    IgnoresInsert,
    HttpsOnly,
    NfsOnly,
    /// Checks the ISO server's certificate until told not to.
    VerifiesCertificate,
    /// Ejects when a session ends, until its `EjectPolicy` is changed in this way, if in any.
    EjectsAtLogout(Option<PolicyChange>),
    /// The System says that its virtual media service is off.
    MediaServiceOff,
    CannotFetch,
    /// Really asks for the image, with HEAD and then a range, as httpfs does.
    ProbesImage,
    FlakyMount,
    MediaDetached,
    MediaDisabled,
    ConsolePluginInTheWay,
    NoLicence,
    StorageNeedsLicence,
    RedfishNeedsLicence,
    /// Refuses with status 200.
    ErrorsLookLikeSuccess,

    // Boot and power.
    /// The override counts only when written to the settings object.
    OverrideInSettings,
    /// There is a settings object, but it does not hold the override.
    SettingsWithoutOverride,
    /// The System refuses the override, and names the resource that takes it.
    FutureStateOnly,
    SystemBootReadOnly,
    RefusesMode,
    NeedsAllBootFields,
    /// A mode that is left out becomes Legacy, in which the CD does not boot.
    ResetsOmittedMode,
    RefusesUnchangedEnabled,
    /// The override always reads `Continuous`, and persists.
    AlwaysContinuous,
    IgnoresOverride,
    /// The virtual drive is `Cd`, though the vendor's other models call it `UsbCd`.
    PlainCd,
    /// The boot override cannot be set while the machine is on.
    BusyInPost,
    /// The vendor's boot action is not listed.
    NoBootAction,
    /// Answers `UnsupportedOperation` to any override.
    RefusesOverride,
    /// The import does nothing, and its task is "Completed".
    ImportCompletesWithErrors,
    /// Has `HttpBootUri`, and the target `UefiHttp`.
    HttpBoot,
    JobRunning,
    ChangesPending,
    SlowPower,
    /// Refuses to power on for a while after powering off.
    NeedsRestBeforePowerOn,
    IgnoresPower,
}
