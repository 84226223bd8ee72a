//! The `WITH (...)` options of a table or catalog. Readers take the ones they know, and what is
//! left over is refused, so that nothing is ignored.

use crate::{Error, Location, Result, error};

#[derive(Clone)]
pub struct Setting {
    pub key: String,
    pub value: String,
    pub location: Location,
}

/// The value may be a secret.
impl std::fmt::Debug for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Setting").field(&self.key).finish_non_exhaustive()
    }
}

impl Setting {
    pub fn invalid(&self, problem: impl std::fmt::Display) -> Error {
        error!(InvalidSql, "option '{}' {problem}", self.key).at(self.location)
    }

    pub fn unsupported(&self) -> Error {
        error!(Unsupported, "'{}' = '{}' is not supported", self.key, self.value).at(self.location)
    }

    /// The warning for an option that is accepted and changes nothing.
    pub fn no_effect(&self) -> String {
        format!("'{}' has no effect: it only tunes Flink's runtime.", self.key)
    }

    /// Which of `choices` the value is, in any letter case.
    pub fn choice(&self, choices: &[&'static str]) -> Result<&'static str> {
        let found = choices.iter().find(|choice| choice.eq_ignore_ascii_case(self.value.trim()));
        found
            .copied()
            .ok_or_else(|| self.unsupported().suggest(&self.value, choices.iter().copied()))
    }

    pub fn flag(&self) -> Result<bool> {
        let choice = self.choice(&["true", "false"]);
        Ok(choice.map_err(|_| self.invalid("must be 'true' or 'false'"))? == "true")
    }

    /// A bare number is milliseconds, and zero means never.
    pub fn duration_ms(&self) -> Result<Option<u64>> {
        let text = self
            .value
            .replace(' ', "")
            .to_lowercase()
            .replace("milliseconds", "ms")
            .replace("millisecond", "ms");
        let millis = text
            .parse()
            .ok()
            .or_else(|| humantime::parse_duration(&text).ok()?.as_millis().try_into().ok());
        let millis = millis
            .filter(|millis| *millis < 1 << 50)
            .ok_or_else(|| self.invalid("must be a duration such as '30 min' or '1 d'"))?;
        Ok((millis > 0).then_some(millis))
    }

    /// Flink separates the items of a list with semicolons.
    pub fn list(&self) -> Vec<&str> {
        self.value.split(';').map(str::trim).filter(|item| !item.is_empty()).collect()
    }
}

#[derive(Clone)]
pub struct Options {
    settings: Vec<Setting>,
    location: Location,
    known: Vec<String>,
}

impl Options {
    pub fn new(settings: Vec<Setting>, location: Location) -> Self {
        Self { settings, location, known: Vec::new() }
    }

    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.key == key)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Setting> {
        self.settings.iter_mut()
    }

    pub fn take(&mut self, key: &str) -> Option<Setting> {
        self.known.push(key.to_owned());
        self.take_where(|candidate| candidate == key).pop()
    }

    pub fn take_flag(&mut self, key: &str) -> Result<bool> {
        self.take(key).map_or(Ok(false), |setting| setting.flag())
    }

    pub fn take_where(&mut self, wanted: impl Fn(&str) -> bool) -> Vec<Setting> {
        self.settings.extract_if(.., |setting| wanted(&setting.key)).collect()
    }

    pub fn require(&mut self, key: &str) -> Result<Setting> {
        self.take(key).ok_or_else(|| {
            let misspelt =
                |setting: &&Setting| strsim::osa_distance(&setting.key.to_lowercase(), key) <= 2;
            match self.settings.iter().find(misspelt) {
                Some(setting) => self.unknown(setting),
                None => error!(InvalidSql, "option '{key}' is missing")
                    .at(self.location)
                    .with_hint(format!("Add '{key}' = '...' to the WITH clause.")),
            }
        })
    }

    /// Refuses the first option that nobody took.
    pub fn finish(self) -> Result<()> {
        self.settings.first().map_or(Ok(()), |setting| Err(self.unknown(setting)))
    }

    fn unknown(&self, setting: &Setting) -> Error {
        setting.invalid("is unknown").suggest(&setting.key, self.known.iter().map(String::as_str))
    }
}
