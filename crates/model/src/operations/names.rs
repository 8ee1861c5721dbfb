//! The texts of the operations that are not SQL.

use std::net::IpAddr;
use std::path::Path;

const MOST_LETTERS: usize = 24;
const MOST_SEGMENTS: usize = 12;

/// An HTTP request's text, and its peer. `target` is a path, or a URL whose host then comes before `host`.
pub fn http(method: &str, target: &str, host: &str, port: Option<u16>) -> (String, String) {
    let target = target.split(['?', '#']).next().unwrap_or_default();
    let (host, port, path) = match target.split_once("://").filter(|it| !it.0.contains('/')) {
        Some((scheme, rest)) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let usual_port = if ["https", "wss"].contains(&scheme) { 443 } else { 80 };
            let (host, port) = host_and_port(authority.rsplit('@').next().unwrap_or_default());
            (host, Some(port.unwrap_or(usual_port)), path)
        }
        None => (host, port, target),
    };
    let segments = path.split('/').skip(usize::from(path.starts_with('/'))).take(MOST_SEGMENTS);
    let path: Vec<_> = segments.map(|it| if is_plain_word(it) { it } else { "?" }).collect();
    let host = host_name(host);
    (format!("{} {host}/{}", command(method), path.join("/")), peer(host, port))
}

fn host_and_port(authority: &str) -> (&str, Option<u16>) {
    let split =
        authority.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
    split.unwrap_or((authority, None))
}

/// Anything else may be the credentials of a URL that was taken for a host.
fn host_name(host: &str) -> &str {
    let is_name = host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c));
    if is_name || is_address(host) { host } else { "?" }
}

fn is_address(host: &str) -> bool {
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

/// Such as `orders`, `line-items`, `sendMessage` or `v2`. Tokens and ids have digits or runs of capitals.
fn is_plain_word(segment: &str) -> bool {
    let version = segment.strip_prefix('v').filter(|it| it.len() <= 2 && it.parse::<u8>().is_ok());
    let is_lower = |part: &str| part.bytes().all(|it| it.is_ascii_lowercase());
    let is_word = |word: &str| {
        let mut parts = word.split(|c: char| c.is_ascii_uppercase());
        word.len() <= MOST_LETTERS
            && parts.next().is_some_and(is_lower)
            && parts.all(|it| it.len() > 1 && is_lower(it))
    };
    version.is_some() || segment.split(['-', '_']).all(is_word)
}

/// Empty without a host, which may also be the path of a socket.
pub fn peer(host: &str, port: Option<u16>) -> String {
    match port {
        Some(port) if host.contains(':') && !host.starts_with('[') => format!("[{host}]:{port}"),
        Some(port) if !host.is_empty() => format!("{host}:{port}"),
        _ => host.into(),
    }
}

/// The name of a Redis command or an HTTP method, without anything that follows it.
pub fn command(text: &str) -> String {
    let name = text.split_whitespace().next().unwrap_or_default();
    let is_name = (1..=MOST_LETTERS).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphabetic() || "._-".contains(c));
    if is_name { name.to_ascii_uppercase() } else { "?".into() }
}

/// A program's base name. A whole command line may have been given in its place.
pub fn program(path: &str) -> String {
    let has_arguments = path.contains(char::is_whitespace) && !Path::new(path).is_file();
    let path =
        if has_arguments { path.split_whitespace().next().unwrap_or_default() } else { path };
    let name = path.rsplit(['/', '\\']).next().filter(|_| !path.contains('='));
    name.unwrap_or("?").into()
}

/// `None` for an address, which needs no look-up.
pub fn looked_up(host: &str) -> Option<String> {
    (!host.is_empty() && !is_address(host)).then(|| host_name(host).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_only_its_host_and_its_plain_words() {
        for (target, text, peer) in [
            ("/v2/users/731/line-items?key=a#b", "GET a.org/v2/users/?/line-items", "a.org:81"),
            (
                "https://me:pa@ss@b.org/hunter2/XAbC/a.b/sendMessage/",
                "GET b.org/?/?/?/sendMessage/",
                "b.org:443",
            ),
            ("http://[::1]:8000", "GET [::1]/", "[::1]:8000"),
            ("/go?to=http://b.org/", "GET a.org/go", "a.org:81"),
            ("http://me:pass?word@b.org/", "GET ?/", "?:80"),
        ] {
            assert_eq!(http("get", target, "a.org", Some(81)), (text.into(), peer.into()));
        }
    }

    #[test]
    fn commands_keep_only_their_names() {
        assert_eq!(
            ["set key value", "JSON.GET", "k3y", ""].map(command),
            ["SET", "JSON.GET", "?", "?"]
        );
        assert_eq!(
            ["/bin/ls", "curl https://a/key", "KEY=a/b run"].map(program),
            ["ls", "curl", "?"]
        );
        assert_eq!(
            ["a.org", "::1", "me:pass@a"].map(looked_up),
            [Some("a.org".into()), None, Some("?".into())]
        );
    }
}
