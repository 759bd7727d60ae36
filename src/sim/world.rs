//! Everything around the service: a hosted cluster, an image, and folders for its data.

use std::io;
use std::path::PathBuf;

use tempfile::TempDir;

use super::cluster::{ClusterOptions, SimCluster};
use super::iso::{self, IsoSpec};
use crate::model::cluster::ClusterSpec;
use crate::model::names::Name;

pub struct World {
    pub cluster: SimCluster,
    folder: TempDir,
}

impl World {
    /// The name to register the cluster under.
    pub const CLUSTER: &str = "hosted0";

    pub async fn start(cluster: ClusterOptions, image: &IsoSpec) -> io::Result<Self> {
        let folder = TempDir::with_prefix("rackjoin-sim-")?;
        let world = Self { cluster: SimCluster::start(cluster).await?, folder };
        std::fs::create_dir(world.iso_dir())?;
        let path = world.image();
        iso::build(&path, image)?;
        // A file that changed a moment ago is taken to be still arriving.
        std::fs::File::open(path)?.set_modified(std::time::SystemTime::now() - std::time::Duration::from_secs(3600))?;
        Ok(world)
    }

    pub fn cluster_name() -> Name {
        Self::CLUSTER.parse().expect("a valid name")
    }

    pub fn cluster_spec(&self) -> ClusterSpec {
        self.cluster.spec(Self::cluster_name())
    }

    pub fn iso_dir(&self) -> PathBuf {
        self.path("isos")
    }

    pub fn image(&self) -> PathBuf {
        self.iso_dir().join("simulated-live.iso")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    /// A place for a file that goes when the world does.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
