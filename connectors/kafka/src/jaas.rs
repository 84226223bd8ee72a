//! Reads Java's `sasl.jaas.config`.

/// librdkafka's properties for the entry, if it is one that they can express.
pub fn translate(config: &str) -> Option<Vec<(&'static str, String)>> {
    let (module, mut rest) = config.trim().split_once(char::is_whitespace)?;
    let (required, optional) = match module.rsplit('.').next()? {
        "PlainLoginModule" | "ScramLoginModule" => {
            ([("username", "sasl.username"), ("password", "sasl.password")], None)
        }
        "OAuthBearerLoginModule" => (
            [
                ("clientId", "sasl.oauthbearer.client.id"),
                ("clientSecret", "sasl.oauthbearer.client.secret"),
            ],
            Some(("scope", "sasl.oauthbearer.scope")),
        ),
        _ => return None,
    };
    let (mut properties, mut extensions) = (Vec::new(), Vec::new());
    while let Some((before, after)) = rest.split_once('=') {
        let after = after.trim_start();
        let quote = after.chars().next().filter(|c| matches!(c, '"' | '\''));
        let mut chars = after[usize::from(quote.is_some())..].chars();
        let mut value = String::new();
        while let Some(c) = chars
            .next()
            .filter(|c| quote.map_or(!c.is_whitespace() && *c != ';', |quote| *c != quote))
        {
            value.push(if c == '\\' { chars.next()? } else { c });
        }
        let name = before.split_whitespace().last()?;
        match name.strip_prefix("extension_").filter(|_| optional.is_some()) {
            Some(extension) => extensions.push(format!("{extension}={value}")),
            None => properties.push((
                required.into_iter().chain(optional).find(|known| known.0 == name)?.1,
                value,
            )),
        }
        rest = chars.as_str();
    }
    properties.extend(
        (!extensions.is_empty()).then(|| ("sasl.oauthbearer.extensions", extensions.join(","))),
    );
    required
        .iter()
        .all(|(_, key)| properties.iter().any(|(given, _)| given == key))
        .then_some(properties)
}

#[cfg(test)]
mod tests {
    use super::translate;

    #[test]
    fn an_entry_gives_its_credentials() {
        let entry = "org.apache.kafka.common.security.plain.PlainLoginModule required\r\n username='app' password = \"a=\\\"b;\";";
        assert_eq!(
            translate(entry),
            Some(vec![("sasl.username", "app".into()), ("sasl.password", "a=\"b;".into())])
        );
        let entry =
            "a.OAuthBearerLoginModule required clientId=a clientSecret=b extension_pool='p';";
        assert_eq!(translate(entry).unwrap()[2], ("sasl.oauthbearer.extensions", "pool=p".into()));
        assert_eq!(
            translate("com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true;"),
            None
        );
    }
}
