//! What a Redis URL says.
//!
//! No error or warning quotes a value from it, since any part may be a misplaced password.

use percent_encoding::percent_decode_str;

use super::Credentials;
use super::endpoint::{Host, Socket};
use crate::Error;

const DEFAULT_PORT: u16 = 6379;

const ESCAPE: &str = "percent-encode any `@`, `#`, `?` or `/` in the password, or give it with \
                      `credentials`";

#[derive(Debug)]
pub(super) struct Url {
    pub(super) socket: Socket,
    pub(super) is_tls: bool,
    pub(super) database: u32,
    pub(super) credentials: Option<Credentials>,
}

/// The parts of a URL as they are found. The first to give a setting has its way.
#[derive(Default)]
struct Parts {
    is_tls: bool,
    database: Option<String>,
    user: Option<String>,
    password: Option<String>,
    ignored: Vec<String>,
}

impl Url {
    /// Warns of each part that has no effect.
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let (url, ignored) = Self::read(text).map_err(|cause| {
            Error::settings(format_args!(
                "a Redis URL is not valid ({cause}); it should look like \
                 redis://user:password@host:6379/0"
            ))
        })?;
        for part in ignored {
            tracing::warn!("a Redis URL has {part}, which is ignored");
        }
        Ok(url)
    }

    fn read(text: &str) -> Result<(Self, Vec<String>), String> {
        let url = redis::parse_redis_url(text.trim())
            .ok_or_else(|| format!("it does not parse, or has an unknown scheme; {ESCAPE}"))?;
        let is_unix = url.scheme().ends_with("unix");
        let mut parts = Parts {
            is_tls: matches!(url.scheme(), "rediss" | "valkeys"),
            user: (Some(url.username())
                .filter(|user| !user.is_empty())
                .map(decode))
            .transpose()?,
            password: url.password().map(decode).transpose()?,
            ..Parts::default()
        };
        // An `@` past the host means that the host was read from the middle of a password.
        if (!is_unix && url.path().contains('@'))
            || url.fragment().is_some_and(|it| it.contains('@'))
        {
            return Err(ESCAPE.to_owned());
        }
        if !is_unix {
            let path = url.path().trim_matches('/');
            parts.database = (!path.is_empty()).then(|| path.to_owned());
        }
        for pair in url.query().unwrap_or_default().split_terminator('&') {
            // Only a socket's URL is read as a form. Elsewhere a `+` is more likely a password's.
            match is_unix {
                true => parts.add(&pair.replace('+', " "))?,
                false => parts.add(pair)?,
            }
        }
        match url.fragment() {
            Some("insecure") if parts.is_tls => {
                return Err(
                    "certificates are always checked, so drop the `#`; `Tls::pin` trusts \
                            one that no authority has signed"
                        .to_owned(),
                );
            }
            Some(_) => parts.ignored.push("a part after `#`".to_owned()),
            None => {}
        }

        let socket = match is_unix {
            #[cfg(unix)]
            true if !parts.is_tls => {
                Socket::Unix((url.to_file_path()).map_err(|()| "it lacks the socket's path")?)
            }
            true => return Err("a Unix socket needs a Unix system, and has no TLS".to_owned()),
            false => Socket::Tcp(Host {
                name: host(url.host_str().unwrap_or_default())?,
                port: url.port().unwrap_or(DEFAULT_PORT),
            }),
        };
        let database = match parts.database.as_deref() {
            None => 0,
            Some(number) if number.starts_with('-') => Err("the database number is negative")?,
            Some(number) => (number.parse()).map_err(|_| "the database number is not a number")?,
        };
        let credentials = (parts.user.is_some() || parts.password.is_some())
            .then(|| Credentials::of_url(parts.user, parts.password.unwrap_or_default()));
        let url = Self {
            socket,
            is_tls: parts.is_tls,
            database,
            credentials,
        };
        Ok((url, parts.ignored))
    }
}

impl Parts {
    /// Takes one `name=value` of the query.
    fn add(&mut self, pair: &str) -> Result<(), String> {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let lowercase = name.to_ascii_lowercase();
        let setting = match lowercase.as_str() {
            "db" | "database" => &mut self.database,
            "user" | "username" => &mut self.user,
            "pass" | "password" => &mut self.password,
            "ssl" | "tls" | "sslmode" => return self.add_tls(name, value),
            "protocol" if !matches!(value, "2" | "3" | "resp2" | "resp3") => {
                return Err("`protocol` must be 2 or 3".to_owned());
            }
            "client_name" | "clientname" | "name" => return self.ignore(name),
            _ if pair.contains('@') => return Err(ESCAPE.to_owned()),
            _ if pair.contains('=') && name.bytes().all(is_plain) => return self.ignore(name),
            _ => {
                self.ignored.push("a parameter with no name".to_owned());
                return Ok(());
            }
        };
        let value = decode(value)?;
        if !value.is_empty() && *setting.get_or_insert_with(|| value.clone()) != value {
            (self.ignored).push(format!("`{name}` at odds with an earlier part"));
        }
        Ok(())
    }

    fn add_tls(&mut self, name: &str, value: &str) -> Result<(), String> {
        match value.to_ascii_lowercase().as_str() {
            "" | "true" | "1" | "yes" | "on" | "require" | "required" | "verify-ca"
            | "verify-full" => self.is_tls = true,
            "false" | "0" | "no" | "off" | "disable" if !self.is_tls => {}
            _ if self.is_tls => {
                (self.ignored).push(format!("`{name}` at odds with its use of TLS"))
            }
            // A guess could send the password in clear.
            _ => return Err(format!("`{name}` must be `true` or `false`")),
        }
        Ok(())
    }

    fn ignore(&mut self, name: &str) -> Result<(), String> {
        self.ignored.push(format!("the parameter `{name}`"));
        Ok(())
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    let address = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    match address.unwrap_or(text) {
        "" => Err("it lacks a host"),
        "0.0.0.0" | "::" => Err("its host is one to listen on, not to connect to"),
        name if address.is_some() || name.bytes().all(is_plain) => Ok(name.to_owned()),
        _ => Err("its host is not a name or an address"),
    }
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

fn decode(text: &str) -> Result<String, &'static str> {
    let text = percent_decode_str(text).decode_utf8();
    Ok(text.map_err(|_| "a part of it is not UTF-8")?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meaning(text: &str) -> (String, Vec<String>) {
        let (url, ignored) = Url::read(text).unwrap();
        let login = url.credentials.as_ref().map(|it| it.command(true));
        (format!("{url:?} {login:?}"), ignored)
    }

    #[test]
    fn other_spellings_mean_the_same() {
        for (plain, other) in [
            ("rediss://h", "redis://h:6379?ssl=true"),
            ("rediss://h", " VALKEY://h/?TLS=True\n"),
            ("rediss://h", "redis://h?ssl=false&sslmode=require"),
            ("redis://h", "redis://h/0?ssl=False&password="),
            ("redis://h/2", "redis://h?db=2"),
            ("redis://h/2", "redis://h/2/?database=2"),
            (
                "redis://u:a%2Bb%40c@h",
                "redis://h?username=u&password=a+b@c",
            ),
            ("redis://:a%40b@h", "redis://:a@b@h"),
            ("redis://u@[::1]", "redis://[::1]:6379?user=u"),
            (
                "unix:///s?pass=a%20b&db=1",
                "redis+unix:///s?db=1&password=a+b",
            ),
        ] {
            assert_eq!(meaning(other), (meaning(plain).0, vec![]), "{other}");
        }
    }

    #[test]
    fn what_has_no_effect_is_named_without_its_value() {
        for (plain, extra, name) in [
            ("redis://h", "?timeout=hunter2", "`timeout`"),
            ("redis://h", "?client_name=hunter2@h", "`client_name`"),
            ("rediss://h", "?ssl_cert_reqs=none", "`ssl_cert_reqs`"),
            ("rediss://h", "?ssl=false", "`ssl`"),
            ("redis://h/1", "?db=2", "`db`"),
            ("redis://:a@h", "?password=hunter2", "`password`"),
            ("redis://h?password=a", "&hunter2", "no name"),
            ("redis://h", "#hunter2", "`#`"),
        ] {
            let (url, ignored) = meaning(&format!("{plain}{extra}"));
            assert_eq!(url, meaning(plain).0);
            let [ignored] = ignored.try_into().unwrap();
            assert!(
                ignored.contains(name) && !ignored.contains("hunter2"),
                "{ignored}"
            );
        }
    }

    proptest::proptest! {
        #[test]
        fn a_raw_password_is_read_whole_or_refused(
            pieces in proptest::collection::vec(0..11_usize, 1..8),
        ) {
            let alphabet = ["zq", "77", "@", "#", "?", "/", ":", "&", "=", "[", ","];
            let password: String = pieces.iter().map(|&piece| alphabet[piece]).collect();
            match Url::read(&format!("redis://u:{password}@h:1")) {
                Ok((url, _)) => {
                    let command = url.credentials.unwrap().command(true);
                    let args = Vec::from_iter(command.args.iter().map(|it| &it[..]));
                    assert_eq!(args, [b"u", password.as_bytes()]);
                    assert_eq!(url.socket, Url::read("redis://h:1").unwrap().0.socket);
                }
                Err(cause) => assert!(cause.contains("percent-encode") && !cause.contains("zq")),
            }
        }
    }
}
