//! Config files, and how flags override them.

use std::path::{Path, PathBuf};

use kernq_jobs::document::{self, Syntax};
use kernq_jobs::fault::Fault;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use toml::{Table, Value};

use crate::{AgentSettings, SchedulerSettings};

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("can't read {0}: {1}")]
    Unreadable(PathBuf, std::io::Error),
    #[error("{}: {}", .0.display(), .1.iter().map(Fault::to_string).collect::<Vec<_>>().join("; "))]
    Faults(PathBuf, Vec<Fault>),
    #[error("{0}: {1}")]
    Malformed(PathBuf, toml::de::Error),
    #[error("a setting can't be written as TOML: {0}")]
    Unwritable(#[from] toml::ser::Error),
}

/// The settings in `path`, with those that are set in `flags` laid over them.
pub fn over_file<S>(flags: &S, path: &Path) -> Result<S, SettingsError>
where
    S: Serialize + DeserializeOwned,
{
    overlay(flags, &read(path)?, path)
}

/// As [`over_file`], for a file with the tables `[scheduler]` and `[agent]`.
pub fn both_over_file(
    scheduler: &SchedulerSettings,
    agent: &AgentSettings,
    path: &Path,
) -> Result<(SchedulerSettings, AgentSettings), SettingsError> {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Both {
        scheduler: SchedulerSettings,
        agent: AgentSettings,
    }
    let file: Both = read(path)?;
    Ok((overlay(scheduler, &file.scheduler, path)?, overlay(agent, &file.agent, path)?))
}

fn read<S: DeserializeOwned>(path: &Path) -> Result<S, SettingsError> {
    let bytes = std::fs::read(path).map_err(|e| SettingsError::Unreadable(path.into(), e))?;
    document::read(&bytes, Syntax::Toml, |_, _| {})
        .map_err(|faults| SettingsError::Faults(path.into(), faults))
}

fn overlay<S>(flags: &S, file: &S, path: &Path) -> Result<S, SettingsError>
where
    S: Serialize + DeserializeOwned,
{
    let mut table = given(file)?;
    table.extend(given(flags)?);
    table.try_into().map_err(|error| SettingsError::Malformed(path.into(), error))
}

/// A config file that holds the settings that are set.
pub fn to_toml(settings: &impl Serialize) -> Result<String, SettingsError> {
    Ok(given(settings)?.to_string())
}

fn given(settings: &impl Serialize) -> Result<Table, SettingsError> {
    let mut table = Table::try_from(settings)?;
    table.retain(|_, value| match value {
        Value::Boolean(set) => *set,
        Value::Array(items) => !items.is_empty(),
        _ => true,
    });
    Ok(table)
}

/// A flag that may be repeated is a list in the file, or one value with no brackets.
pub(crate) fn one_or_many<'de, D, T>(from: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned,
{
    let list = match Value::deserialize(from)? {
        list @ Value::Array(_) => list,
        one => Value::Array(vec![one]),
    };
    list.try_into().map_err(|error| D::Error::custom(error.message()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn read(flags: &AgentSettings, text: &str) -> Result<AgentSettings, SettingsError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        over_file(flags, file.path())
    }

    #[test]
    fn flags_override_only_what_they_set() {
        let flags = AgentSettings { name: Some("flag".into()), ..Default::default() };
        let text = "\u{feff}name = 'file'\r\nallow-commands = true\r\nlabel = 'room=lab'\r\n";
        let settings = read(&flags, text).unwrap();
        assert_eq!(settings.name.as_deref(), Some("flag"));
        assert!(settings.allow_commands);
        assert_eq!(settings.labels()["room"], "lab");
    }

    #[test]
    fn a_wrong_key_is_named_with_its_line() {
        let error = read(&AgentSettings::default(), "\nnmae = 'a'").unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains("nmae"), "{error}");
    }

    #[test]
    fn a_file_is_read_as_a_job_would_be() {
        let read = |bytes: &[u8]| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            over_file(&AgentSettings::default(), file.path()).map_err(|error| error.to_string())
        };
        assert!(read(b"name = 'a'\rallow-commands = true\r").unwrap().allow_commands);
        for (bytes, cause) in [
            (&b"label = 'room=b\xfcro'"[..], "not UTF-8"),
            (b"name =\xc2\xa0'a'", "no-break space"),
            (b"```toml\nname = 'a'\n```", "Markdown fence"),
        ] {
            assert!(read(bytes).unwrap_err().contains(cause), "{cause}");
        }
    }

    #[test]
    fn written_settings_read_back() {
        let settings = AgentSettings {
            server: vec!["https://a:7410".parse().unwrap()],
            idle_exit: Some(Duration::from_secs(90)),
            ..Default::default()
        };
        let text = to_toml(&settings).unwrap();
        assert_eq!(read(&AgentSettings::default(), &text).unwrap(), settings);
    }
}
