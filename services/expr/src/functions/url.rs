//! URLs, as Java takes them apart (nothing is normalised), and IPv4 addresses.

use std::net::Ipv4Addr;

use super::prelude::*;

pub fn register(registry: &mut Registry) {
    registry.rows("URL_ENCODE", &[Text], Nullable(STRING), |_, args| {
        Ok(form_urlencoded::byte_serialize(args[0].bytes()).collect::<String>().into())
    });
    registry.rows("URL_DECODE", &[Text], Nullable(STRING), |_, args| {
        let text = args[0].text().replace('+', " ");
        let is_escape = |rest: &str| {
            rest.get(..2).is_some_and(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit()))
        };
        let decoded =
            || percent_encoding::percent_decode_str(&text).decode_utf8_lossy().into_owned();
        Ok(text.split('%').skip(1).all(is_escape).then(decoded).into())
    });
    registry
        .rows("PARSE_URL", &[Text, Text, Text], Nullable(STRING), |_, args| {
            let part = part(args[0].text(), args[1].text());
            Ok(match args.get(2) {
                None => part.into(),
                Some(key) => {
                    let pairs = part
                        .filter(|_| args[1].text() == "QUERY")
                        .into_iter()
                        .flat_map(|query| query.split('&'));
                    pairs
                        .filter_map(|pair| pair.strip_prefix(key.text())?.strip_prefix('='))
                        .next()
                        .into()
                }
            })
        })
        .optional(1);
    registry.rows("INET_NTOA", &[Integer], Nullable(STRING), |_, args| {
        Ok(u32::try_from(args[0].int()).ok().map(|bits| Ipv4Addr::from(bits).to_string()).into())
    });
    registry.rows("INET_ATON", &[Text], Nullable(Kind::BigInt), |_, args| {
        let octet = |part: &str| part.parse::<u8>().ok().filter(|_| !part.starts_with('+'));
        let octets: Option<Vec<_>> = args[0].text().split('.').map(octet).collect();
        let address = octets.filter(|octets| octets.len() <= 4).map(|mut octets| {
            // In a short form such as 127.1, the last part is the last octet.
            let last = octets.len() - 1;
            octets.resize(4, 0);
            octets.swap(last, 3);
            octets.into_iter().fold(0, |address, octet| address << 8 | i64::from(octet))
        });
        Ok(address.into())
    });
}

fn part<'a>(url: &'a str, name: &str) -> Option<&'a str> {
    let cut =
        |text: &'a str, at: char| text.split_once(at).map_or((text, None), |(a, b)| (a, Some(b)));
    let (protocol, rest) = url.trim().split_once(':')?;
    ["http", "https", "ftp", "file", "jar", "mailto"]
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(protocol))
        .and_then(|protocol| {
            let (rest, reference) = cut(rest, '#');
            let (authority, file) = match rest.strip_prefix("//") {
                Some(rest) => rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())),
                None => ("", rest),
            };
            let (user, address) = authority
                .rsplit_once('@')
                .map_or((None, authority), |(user, rest)| (Some(user), rest));
            let (path, query) = cut(file, '?');
            match name {
                "PROTOCOL" => Some(protocol),
                "AUTHORITY" => rest.starts_with("//").then_some(authority),
                "USERINFO" => user,
                "HOST" => {
                    Some(address.find(']').map_or(cut(address, ':').0, |end| &address[..=end]))
                }
                "FILE" => Some(file),
                "PATH" => Some(path),
                "QUERY" => query,
                "REF" => reference,
                _ => None,
            }
        })
}
