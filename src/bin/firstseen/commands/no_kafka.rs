//! `kafka` in a build without the Kafka client.

use std::ffi::OsString;

use crate::failure::{Failure, Result};

/// Work on a Kafka consumer's topics (not in this build)
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Kafka {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Kafka {
    pub fn run(self, _: &mut crate::show::Printer) -> Result<()> {
        Err(Failure::bad_input(
            "this build has no Kafka client; install one that has with `cargo install --path . --features cli,kafka`",
        ))
    }
}
