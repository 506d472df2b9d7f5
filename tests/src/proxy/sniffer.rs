//! Finds `SUBSCRIBE` in a client's bytes.

/// Longer lines are cut short. No header and no name that matters is that long.
const MAX_LINE: usize = 32;

/// Follows RESP commands across chunks, so that an argument is never taken for a command's name.
#[derive(Default)]
pub(super) struct Sniffer {
    next: Next,
    line: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
enum Next {
    /// `*count` for a new command, or `$length` for an argument.
    #[default]
    Header,
    NameLength,
    Name,
    /// This many bytes of an argument.
    Argument(usize),
}

impl Sniffer {
    pub(super) fn sees_subscribe(&mut self, mut chunk: &[u8]) -> bool {
        let mut seen = false;
        while let Some((&byte, rest)) = chunk.split_first() {
            if let Next::Argument(left) = self.next {
                self.next = match left.saturating_sub(chunk.len()) {
                    0 => Next::Header,
                    left => Next::Argument(left),
                };
                chunk = chunk.get(left..).unwrap_or_default();
                continue;
            }
            if byte == b'\n' {
                seen |= self.end_line();
            } else if self.line.len() < MAX_LINE {
                self.line.push(byte.to_ascii_uppercase());
            }
            chunk = rest;
        }
        seen
    }

    fn end_line(&mut self) -> bool {
        let line = self.line.trim_ascii_end();
        let seen = matches!(
            (self.next, line),
            (Next::Name, b"SUBSCRIBE" | b"PSUBSCRIBE" | b"SSUBSCRIBE")
        );
        self.next = match (self.next, line) {
            (Next::Header, [b'*', ..]) => Next::NameLength,
            (Next::Header, [b'$', digits @ ..]) => String::from_utf8_lossy(digits)
                .parse::<u32>()
                .map_or(Next::Header, |length| Next::Argument(length as usize + 2)),
            (Next::NameLength, _) => Next::Name,
            _ => Next::Header,
        };
        self.line.clear();
        seen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_command_from_its_likeness_however_the_bytes_are_split() {
        let subscribe = redis::cmd("subscribe").arg("news").get_packed_command();
        let set = redis::cmd("SET")
            .arg("SUBSCRIBE")
            .arg(&subscribe)
            .get_packed_command();
        for size in 1..=set.len() {
            let mut sniffer = Sniffer::default();
            assert!(!set.chunks(size).any(|chunk| sniffer.sees_subscribe(chunk)));
            assert!(
                subscribe
                    .chunks(size)
                    .any(|chunk| sniffer.sees_subscribe(chunk))
            );
        }
    }
}
