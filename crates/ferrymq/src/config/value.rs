//! The kinds of value that settings take. Each parser fails with what it expected.

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use ferrymq_message::MAX_NAME_LEN;

use super::pattern::Rank;
use crate::service::{Address, Service};

pub(super) type Parsed<T> = Result<T, ValueError>;

/// Why a line was not honoured.
#[derive(Debug)]
pub(super) enum ValueError {
    /// What the value should have been.
    Expected(String),
    /// It means nothing here, and gets a warning.
    Ignored(&'static str),
    /// The rest of it counts, and it gets a warning.
    Partly(&'static str),
    /// Starting without it would be less safe than its author believes.
    Refused(&'static str),
    /// The same, for the plugin of this name.
    NoPlugin(String),
}

/// The right side of a line, and what its left side says about it.
pub(super) struct Value<'a> {
    pub text: &'a str,
    /// The key, as the line spells it.
    pub key: &'a str,
    /// What the wildcards of the key stand for.
    pub names: &'a [String],
    /// The service whose prefix the key has, or else AMQP.
    pub service: Service,
    /// Where relative paths start.
    pub folder: &'a Path,
}

pub(super) fn expected(what: impl Display) -> ValueError {
    ValueError::Expected(what.to_string())
}

impl Value<'_> {
    /// What the key's first wildcard stands for.
    pub(super) fn label(&self) -> String {
        self.names.first().cloned().unwrap_or_default()
    }

    /// Sorts keys such as `ciphers.9` and `ciphers.10` by their last word.
    pub(super) fn rank(&self) -> Rank {
        (self.label().parse().ok(), self.label())
    }

    /// The entries between its commas.
    pub(super) fn list(&self) -> impl Iterator<Item = Self> {
        let entries = self.text.split(',').map(str::trim).filter(|text| !text.is_empty());
        entries.map(|text| Self { text, ..*self })
    }

    pub(super) fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Parsed<T> {
        let found = choices.iter().find(|(word, _)| self.is(word)).map(|(_, choice)| *choice);
        found.ok_or_else(|| {
            expected(choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(" or "))
        })
    }

    pub(super) fn flag(&self) -> Parsed<bool> {
        self.choice(&[("true", true), ("false", false), ("on", true), ("off", false)])
            .map_err(|_| expected("true or false"))
    }

    /// Parses a key whose only value is `none`.
    pub(super) fn none(&self) -> Parsed<()> {
        self.choice(&[("none", ())])
    }

    pub(super) fn number<T: FromStr + PartialOrd + Display>(
        &self,
        range: RangeInclusive<T>,
    ) -> Parsed<T> {
        let number = self.text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            expected(format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    /// A count, which may be endless.
    pub(super) fn limit(&self) -> Parsed<usize> {
        if self.is("infinity") {
            return Ok(usize::MAX);
        }
        self.text.parse().map_err(|_| expected("a whole number or infinity"))
    }

    /// Parses a size in bytes. As in RabbitMQ, `MB` is a million, and `M`, `Mi` and `MiB` are 2²⁰.
    pub(super) fn size<T>(&self, range: RangeInclusive<T>) -> Parsed<T>
    where
        T: TryFrom<u64> + PartialOrd + Display,
    {
        let text = self.text.to_ascii_lowercase();
        let (digits, unit) =
            text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
        let factor = match unit.trim_start().as_bytes() {
            [] | [b'b'] => Some(1),
            [prefix, rest @ ..] => {
                let power =
                    (1..).zip(b"kmgt").find(|(_, it)| *it == prefix).map(|(power, _)| power);
                match rest {
                    b"b" => power.map(|power| 1000_u64.pow(power)),
                    b"" | b"i" | b"ib" => power.map(|power| 1024_u64.pow(power)),
                    _ => None,
                }
            }
        };
        let bytes =
            factor.zip(digits.parse().ok()).and_then(|(factor, count)| factor.checked_mul(count));
        let size = bytes.and_then(|it| T::try_from(it).ok()).filter(|size| range.contains(size));
        size.ok_or_else(|| {
            expected(format!(
                "a size such as 16MiB, from {} to {} bytes",
                range.start(),
                range.end()
            ))
        })
    }

    /// A time in units of which `per_second` make one, as seconds rounded up. It may be endless.
    pub(super) fn seconds(&self, per_second: usize) -> Parsed<u32> {
        let units = if self.is("undefined") { usize::MAX } else { self.limit()? };
        Ok(units.div_ceil(per_second).try_into().unwrap_or(u32::MAX))
    }

    pub(super) fn milliseconds(&self) -> Parsed<Duration> {
        self.number(1..=u32::MAX).map(|millis| Duration::from_millis(millis.into()))
    }

    /// Parses a time in milliseconds, which may be off.
    pub(super) fn timeout(&self) -> Parsed<Option<Duration>> {
        if ["infinity", "undefined", "false"].iter().any(|word| self.is(word)) {
            return Ok(None);
        }
        let millis: u64 = (self.text.parse())
            .map_err(|_| expected("a whole number of milliseconds, or 0 for none"))?;
        Ok((millis > 0).then(|| Duration::from_millis(millis)))
    }

    pub(super) fn name(&self) -> Parsed<String> {
        let is_valid = (1..=MAX_NAME_LEN).contains(&self.text.len());
        (is_valid.then(|| self.text.to_owned()))
            .ok_or_else(|| expected(format!("a name of 1 to {MAX_NAME_LEN} bytes")))
    }

    pub(super) fn password(&self) -> Parsed<String> {
        match self.text {
            "" => Err(expected("a password, in single quotes if it has a #")),
            text if text.starts_with("encrypted:") => Err(ValueError::Refused(
                "FerryMQ cannot open RabbitMQ's encrypted values; pass the secret as $(VARIABLE)",
            )),
            text => Ok(text.to_owned()),
        }
    }

    pub(super) fn path(&self) -> Parsed<PathBuf> {
        (!self.text.is_empty())
            .then(|| self.folder.join(self.text))
            .ok_or_else(|| expected("a path"))
    }

    /// The path gains its first slash, if that is left out.
    pub(super) fn url_path(&self) -> Parsed<String> {
        let is_valid = self.text.bytes().all(|it| it.is_ascii_graphic() && !b"?#\"".contains(&it));
        (is_valid.then(|| format!("/{}", self.text.trim_start_matches('/'))))
            .ok_or_else(|| expected("the path of a URL, such as /ws"))
    }

    /// Gives the origin as browsers write it: in lower case, with no last slash and no usual port.
    pub(super) fn origin(&self) -> Parsed<String> {
        let origin = self.text.trim_end_matches('/').to_ascii_lowercase();
        let is_host = |host: &str| {
            !host.is_empty()
                && host.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_:[]".contains(&it))
        };
        match origin.split_once("://") {
            None if origin == "*" || origin == "null" => Ok(origin),
            Some((scheme, host)) if is_host(host) => {
                let usual_port = if scheme == "https" { ":443" } else { ":80" };
                Ok(origin.trim_end_matches(usual_port).to_owned())
            }
            _ => Err(expected("an origin such as https://app.example.com, or *")),
        }
    }

    pub(super) fn port(&self) -> Parsed<u16> {
        self.number(1..=u16::MAX)
    }

    pub(super) fn ip(&self) -> Parsed<IpAddr> {
        if self.is("localhost") {
            return Ok([127, 0, 0, 1].into());
        }
        self.text.trim_matches(['[', ']']).parse().map_err(|_| expected("an IP address"))
    }

    pub(super) fn address(&self) -> Parsed<Address> {
        let (host, port) =
            self.text.rsplit_once(':').map_or((None, self.text), |(a, b)| (Some(a), b));
        match (
            host.map(|text| Self { text, ..*self }.ip()).transpose(),
            Self { text: port, ..*self }.port(),
        ) {
            (Ok(ip), Ok(port)) => Ok(Address { ip, port: Some(port) }),
            _ => Err(expected("a port, or an IP address and a port such as 127.0.0.1:5672")),
        }
    }
}
