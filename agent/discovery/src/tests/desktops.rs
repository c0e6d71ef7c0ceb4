//! The Windows and macOS machines of `desktops.toml`, from what their drivers and systems say.

use kernq_backends::drivers::driver::Api;
use kernq_backends::drivers::key::{Pci, Uuid};
use kernq_backends::drivers::view::{Position, View};
use kernq_config::AgentSettings;
use kernq_os::System;
use serde::Deserialize;
use serde_json::Value;

use crate::host::adapters::Desktop;
use crate::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    /// A Mac has none.
    windows: Option<Desktop>,
    driver: Vec<Stack>,
    case: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stack {
    api: Api,
    library: String,
    views: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    outputs: Option<Vec<u64>>,
    display: Vec<String>,
    without: Vec<String>,
    expect: Vec<serde_json::Map<String, Value>>,
    problems: Vec<String>,
    unresolved: usize,
}

fn records() -> BTreeMap<String, Record> {
    toml::from_str(include_str!("desktops.toml")).unwrap()
}

impl Stack {
    fn report(&self) -> (Driver, Report) {
        let driver = Driver::guess(self.api, &self.library);
        let mut platforms: Vec<_> = self.views.iter().map(|view| &view["platform"]).collect();
        platforms.dedup();
        let view = |(index, fields): (usize, &Value)| {
            let mut fields = fields.clone();
            let platform = platforms.iter().position(|name| **name == fields["platform"]).unwrap();
            let pci = fields["pci"].take().as_str().and_then(Pci::parse);
            let uuid = fields["uuid"].take().as_u64().map(|byte| Uuid([byte as u8; 16]));
            let position = Position { platform, index, of: self.views.len() };
            let driver = driver.clone();
            View { driver, position, pci, uuid, ..serde_json::from_value(fields).unwrap() }
        };
        let views = self.views.iter().enumerate().map(view).collect();
        (driver, Report { views, ..Report::default() })
    }
}

impl Record {
    fn machine(&mut self, outputs: Option<Vec<u64>>) -> Machine {
        let Some(desktop) = &mut self.windows else {
            return Machine { system: System::Macos, ..Machine::default() };
        };
        desktop.outputs = outputs;
        desktop.machine()
    }

    fn found(&mut self, case: &Case) -> Found {
        let stacks = self.driver.iter().filter(|stack| !case.without.contains(&stack.library));
        let reports: Vec<_> = stacks.map(Stack::report).collect();
        let settings = AgentSettings { display: case.display.clone(), ..AgentSettings::default() };
        let options = Options::new("pc", &settings).unwrap();
        let options = Options { has_nvrtc: std::sync::LazyLock::new(|| true), ..options };
        let machine = self.machine(case.outputs.clone());
        Found::new(reports.iter().map(|(driver, report)| (driver, report)), &machine, &options)
    }
}

/// A device as JSON, with the sources of its views for the views.
fn summary(device: &Device) -> Value {
    let sources = |all: bool| {
        let views = device.views.iter().filter(|view| all || view.runs_jobs);
        views.map(|view| view.source.as_str()).collect()
    };
    let mut summary = serde_json::to_value(device).unwrap();
    (summary["views"], summary["runs_on"]) = (sources(true), sources(false));
    summary
}

#[test]
fn every_machine_gives_its_answers() {
    for (name, mut record) in records() {
        for case in std::mem::take(&mut record.case) {
            let found = record.found(&case);
            let context = format!("{name}, {}: {found:#?}", case.name);
            assert_eq!(found.devices.len(), case.expect.len(), "{context}");
            for (device, expected) in found.devices.iter().map(summary).zip(&case.expect) {
                for (field, want) in expected {
                    let want = if want == "unknown" { &Value::Null } else { want };
                    assert_eq!(device.get(field), Some(want), "{field} in {context}");
                }
            }
            let said = found.problems.iter().map(|p| format!("{}: {}", p.source, p.message));
            assert_eq!(said.len(), case.problems.len(), "{context}");
            assert!(said.zip(&case.problems).all(|(all, part)| all.contains(part)), "{context}");
            assert_eq!(found.notes.len(), case.unresolved, "{context}");
        }
    }
}

#[test]
fn a_locked_screen_keeps_its_monitors_until_the_cards_change() {
    let mut desktop = records().remove("desktop").unwrap();
    let (before, mut locked) = (desktop.machine(Some(vec![0xa001])), desktop.machine(None));
    let mut changed = locked.clone();
    changed.cards[0].luid = Some(0xb001);

    locked.recall_displays(&before);
    changed.recall_displays(&before);
    assert_eq!(locked.drives_display(Pci::parse("0000:01:00.0").unwrap()), Some(true));
    assert_eq!(changed.displays, None);
}
