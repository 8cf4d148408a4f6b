//! The Kafka client's settings, from a properties file and from `-X`. Any value may be a secret, so no error has one.

use std::fs;
use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::failure::{Failure, Result};

pub fn read(file: Option<&Path>, overrides: &[String]) -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    if let Some(file) = file {
        let refuse = |cause: String| Failure::bad_input(format_args!("{}: {cause}", file.display()));
        let text = fs::read_to_string(file).map_err(|cause| refuse(cause.to_string()))?;
        for (number, line) in logical_lines(text.trim_start_matches('\u{feff}')) {
            let (name, rest) = line.split_at(line.find(['=', ':', ' ', '\t']).unwrap_or(line.len()));
            let value = rest.trim_start().strip_prefix(['=', ':']).unwrap_or(rest).trim();
            let value = unescaped(value).ok_or_else(|| "a \\u is not followed by a character's number".to_owned());
            value
                .and_then(|value| set(&mut config, name, &value))
                .map_err(|cause| refuse(format!("line {number}: {cause}")))?;
        }
    }
    for setting in overrides {
        let pair = setting.split_once('=').ok_or_else(|| "give NAME=VALUE".to_owned());
        pair.and_then(|(name, value)| set(&mut config, name, value))
            .map_err(|cause| Failure::bad_input(format_args!("-X: {cause}")))?;
    }
    Ok(config)
}

fn set(config: &mut ClientConfig, name: &str, value: &str) -> Result<(), String> {
    if name == "sasl.jaas.config" {
        let login = jaas_option(value, "username").zip(jaas_option(value, "password"));
        let (user, password) = login.ok_or("sasl.jaas.config is understood only with a username and a password")?;
        config.set("sasl.username", user).set("sasl.password", password);
        return Ok(());
    }
    let Err(error) = ClientConfig::new().set(name, value).create_native_config() else {
        config.set(name, value);
        return Ok(());
    };
    // What stands in place of a name may be the rest of a secret.
    let is_name = name.contains('.') && name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_'));
    Err(match error {
        KafkaError::ClientConfig(_, cause, ..) if is_name => {
            let hint =
                if cause.contains("build") { "; build with the feature rdkafka/ssl or rdkafka/gssapi" } else { "" };
            let cause = if !value.is_empty() && cause.contains(value) { "the value is not valid" } else { &cause };
            format!("{name}: {cause}{hint}")
        }
        _ => "this is not a setting that librdkafka takes".to_owned(),
    })
}

/// The lines that hold settings, each with its number. As in Java, a backslash at the end joins the next line.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let (mut lines, mut is_continued) = (Vec::<(usize, String)>::new(), false);
    for (number, line) in (1..).zip(text.lines().map(str::trim_start)) {
        if !is_continued {
            if line.is_empty() || line.starts_with(['#', '!']) {
                continue;
            }
            lines.push((number, String::new()));
        }
        is_continued = (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
        lines.last_mut().expect("a line was begun").1 += &line[..line.len() - usize::from(is_continued)];
    }
    lines
}

fn unescaped(text: &str) -> Option<String> {
    let (mut letters, mut plain) = (text.chars(), String::new());
    while let Some(letter) = letters.next() {
        plain.push(match (letter == '\\').then(|| letters.next()).flatten() {
            None => letter,
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            Some('f') => '\x0c',
            Some('u') => char::from_u32(u32::from_str_radix(&letters.by_ref().take(4).collect::<String>(), 16).ok()?)?,
            Some(other) => other,
        });
    }
    Some(plain)
}

/// An option of a login module, as in `PlainLoginModule required username="a" password='b';`.
fn jaas_option(mut text: &str, wanted: &str) -> Option<String> {
    loop {
        let (before, rest) = text.split_once('=')?;
        let (mut letters, mut value) = (rest.trim_start().chars().peekable(), String::new());
        let quote = letters.next_if(|it| matches!(it, '"' | '\''));
        let ends = |letter: char| quote.map_or(letter.is_whitespace() || letter == ';', |quote| letter == quote);
        while let Some(letter) = letters.next().filter(|&letter| !ends(letter)) {
            value.push(if letter == '\\' { letters.next()? } else { letter });
        }
        if before.split_whitespace().next_back() == Some(wanted) {
            return Some(value);
        }
        text = &rest[rest.len() - letters.map(char::len_utf8).sum::<usize>()..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_for_kafkas_own_tools_is_understood() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "\u{feff}# A comment \\\r\nbootstrap.servers = a\\:1,\\\r\n   b:2\r\n\r\nclient.id: caf\\u00e9\n\
                    group.id one\nsasl.jaas.config=a.PlainLoginModule required \\\n password='username=\"x\" y' username=\"me\";";
        fs::write(&file, text).unwrap();
        let config = read(Some(file.path()), &["group.id=a=b".to_owned()]).unwrap();
        let names = ["bootstrap.servers", "client.id", "group.id", "sasl.username", "sasl.password"];
        assert_eq!(names.map(|name| config.get(name).unwrap()), ["a:1,b:2", "café", "a=b", "me", "username=\"x\" y"]);
    }
}
