//! `funcmon convert --insight`: a trace that MindStudio Insight shows beside an Ascend profile's own views.

use std::path::Path;

use analysis::profiles::{Kind, Profile, Profiles, ascend};
use analysis::read::{Filter, Logs};
use anyhow::{Result, bail};

use super::convert::{DEFAULT_OUTPUT, HOW_TO_OPEN, write};
use super::{Outcome, SUCCESS, UsageError, console};
use crate::trace::merged::Merge;
use crate::trace::{Clock, Options};

/// Insight's import of the folder that it lies in, which it would show in place of a new one.
const FOLDER_CACHE: &str = "mindstudio_insight_data.db";

/// For a trace that has the profiles' events in it.
pub fn how_to_open(profiles: &Profiles) -> String {
    let beside = " To see the calls in the Ascend profile's own project instead, add --insight.";
    format!("{HOW_TO_OPEN}{}", if profiles.profiles.iter().any(is_ascend) { beside } else { "" })
}

fn is_ascend(profile: &Profile) -> bool {
    matches!(profile.kind, Kind::AscendText | Kind::Msprof | Kind::AscendDatabase)
}

pub fn run(logs: &Logs, profiles: &Profiles, options: &Options<'_>, output: Option<&Path>) -> Outcome {
    let (beside, recordings) = (&profiles.profiles[..], &profiles.recordings[..]);
    if beside.is_empty() || !beside.iter().all(is_ascend) {
        bail!(UsageError(
            "--insight is for Ascend's profiles; Insight imports any other merged trace as it is".into()
        ));
    } else if options.clock != Clock::Epoch {
        bail!(UsageError("--insight needs the epoch clock; leave out --clock raw".into()));
    }
    if beside.iter().any(|profile| profile.kind == Kind::AscendDatabase) {
        let path = output.unwrap_or(Path::new(DEFAULT_OUTPUT));
        let advice = format!(
            "In MindStudio Insight, import {}, then this file into the same project.",
            folder_to_import(&beside[0])
        );
        return write(
            logs,
            options,
            &Merge { recordings, beside, as_ftrace: true, ..Merge::default() },
            path,
            &advice,
        );
    }
    if output.is_some() && beside.len() > 1 {
        bail!(UsageError(
            "--insight writes one trace into the folder of each text profile; leave out -o".into()
        ));
    }
    for profile in beside.iter().filter(|profile| options.filter.ranks.contains(profile.matched.process.rank))
    {
        write_for_card(logs, profiles, profile, options.filter, output)?;
    }
    Ok(SUCCESS)
}

/// A `trace.json` beside a text profile joins that card's timeline.
fn write_for_card(
    logs: &Logs,
    all: &Profiles,
    profile: &Profile,
    filter: &Filter,
    output: Option<&Path>,
) -> Result<()> {
    let place = profile.path().with_file_name(DEFAULT_OUTPUT);
    let mut filter = filter.clone();
    if let rank @ 0.. = profile.matched.process.rank {
        filter.ranks = rank.to_string().parse().unwrap_or(filter.ranks);
    }
    let import = format!("import {} in MindStudio Insight", folder_to_import(profile));
    let advice = match output {
        Some(_) => format!("Copy it to {}, then {import}.", place.display()),
        None => format!("Now {import}."),
    };
    let merge =
        Merge { recordings: &all.recordings, beside: std::slice::from_ref(profile), ..Merge::default() };
    write(
        logs,
        &Options { clock: Clock::Epoch, filter: &filter },
        &merge,
        output.unwrap_or(&place),
        &advice,
    )?;
    let cache = place.with_file_name(FOLDER_CACHE);
    if cache.exists() {
        console::warn(&format!("Insight shows its earlier import until you delete {}", cache.display()));
    }
    Ok(())
}

fn folder_to_import(profile: &Profile) -> String {
    ascend::root(profile.path()).as_deref().unwrap_or(profile.path()).display().to_string()
}
