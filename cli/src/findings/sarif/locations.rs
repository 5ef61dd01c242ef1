//! Places as SARIF's locations.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::message;
use crate::symbols::Place;

pub const ROOT_ID: &str = "%SRCROOT%";
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

fn uri(path: &Path) -> String {
    let scheme = if path.is_absolute() { "file://" } else { "" };
    format!("{scheme}{}", percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED))
}

/// The files of the project.
pub struct Sources {
    /// What paths are relative to, since a service knows files by their place in the repository.
    root: PathBuf,
    lines: RefCell<HashMap<String, Vec<String>>>,
}

impl Sources {
    pub fn new() -> Self {
        let here = env::current_dir().unwrap_or_else(|_| "/".into());
        let root = here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&here);
        Self { root: root.into(), lines: RefCell::default() }
    }

    pub fn root_uri(&self) -> String {
        uri(&self.root.join(""))
    }

    /// The path of a place's file, or else of its module, and whether it is under the root and so relative to that.
    fn path(&self, place: &Place) -> Option<(PathBuf, bool)> {
        let path = place.file.as_ref().or(place.module.as_ref())?;
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        Some(
            path.strip_prefix(&self.root)
                .map_or((path.clone(), false), |inside| (inside.into(), true)),
        )
    }

    pub fn name(&self, place: &Place) -> String {
        self.path(place).map_or("unknown".into(), |(path, _)| uri(&path))
    }

    /// The first line of the project's own source, since a service can show no other, or else the first place.
    pub fn first_inside(&self, stack: &[Place]) -> Place {
        let is_inside = |place: &&Place| {
            place.line.is_some() && !place.in_runtime() && self.path(place).is_some_and(|it| it.1)
        };
        stack.iter().find(is_inside).or(stack.first()).cloned().unwrap_or_default()
    }

    /// The text of a place's line.
    pub fn line(&self, place: &Place) -> Option<String> {
        let (file, mut files) = (place.file.as_ref()?, self.lines.borrow_mut());
        let lines = files.entry(file.clone()).or_insert_with(|| {
            let bytes = Path::new(file)
                .is_file()
                .then(|| fs::read(file).ok())
                .flatten()
                .unwrap_or_default();
            String::from_utf8_lossy(&bytes).lines().map(String::from).collect()
        });
        lines.get(place.line?.checked_sub(1)? as usize).cloned()
    }

    pub fn location(&self, place: &Place, text: &str) -> Value {
        let mut location = json!({ "message": message(text) });
        if let Some((path, is_inside)) = self.path(place) {
            let artifact = &mut location["physicalLocation"]["artifactLocation"];
            artifact["uri"] = uri(&path).into();
            if is_inside {
                artifact["uriBaseId"] = ROOT_ID.into();
            }
        }
        if let (Some(_), Some(line @ 1..)) = (&place.file, place.line) {
            location["physicalLocation"]["region"] =
                region(line, &self.line(place).unwrap_or_default());
        }
        if let Some(name) = &place.function {
            location["logicalLocations"] =
                json!([{ "fullyQualifiedName": name, "kind": "function" }]);
        }
        location
    }

    /// The location of a result, for which GitHub needs a file and a region even if they are not known.
    pub fn primary(&self, place: &Place) -> Value {
        let mut location = self.location(place, &place.to_string());
        let physical = &mut location["physicalLocation"];
        physical["artifactLocation"]["uri"] = self.name(place).into();
        if physical["region"].is_null() {
            physical["region"] = region(1, "");
        }
        location
    }
}

/// A whole line, without its indentation.
fn region(line: u32, text: &str) -> Value {
    let end = text.chars().count() + 1;
    let start = end - text.trim_start().chars().count();
    json!({ "startLine": line, "startColumn": start, "endLine": line, "endColumn": end })
}
