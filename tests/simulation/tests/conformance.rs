//! The simulated Redis answers as a real one does.
//!
//! Each case is a list of commands. Both servers run it, and their replies must be equal. Of an
//! error only the code is compared.

use cache_layer_simulation::{Network, simulate};
use cache_layer_tests::{Redis, within};
use redis::{Parser, Value};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

/// A line is a command, with `|` between its words, or one of these:
///
/// - `> COMMAND` goes on a second connection, and `>` alone takes that one's next message;
/// - `WAIT` lets 30 ms pass.
///
/// A word `@name` stands for the library's script of that name. The time that ends the reply of
/// one is left out.
type Case = &'static str;

/// A script's source, with the shared parts before it where the library puts them there.
fn script(name: &str) -> String {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../cache-layer/src");
    let read = |name: &str| std::fs::read_to_string(format!("{source}/redis/lua/{name}.lua"));
    let mut script = read(name).unwrap();
    for (call, part) in [("read()", "entry"), ("clock(", "clock")] {
        if script.contains(call) {
            script.insert_str(0, &read(part).unwrap());
        }
    }
    script
}

async fn next_reply(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut bytes = Vec::new();
    loop {
        bytes.push(stream.read_u8().await.unwrap());
        if bytes.ends_with(b"\r\n") {
            match Parser::new().parse_value(&bytes[..]) {
                Ok(Value::ServerError(error)) => return format!("error {}", error.code()),
                Ok(_) => return bytes.escape_ascii().to_string(),
                Err(_) => {}
            }
        }
    }
}

async fn transcript<S: AsyncRead + AsyncWrite + Unpin>(
    case: Case,
    mut ends: [S; 2],
) -> Vec<String> {
    let mut replies = Vec::new();
    for line in case.trim().lines().map(str::trim) {
        if line == "WAIT" {
            tokio::time::sleep(std::time::Duration::from_millis(30)).await;
            continue;
        }
        let (stream, command) = match line.strip_prefix('>') {
            Some(command) => (&mut ends[1], command.trim()),
            None => (&mut ends[0], line),
        };
        if !command.is_empty() {
            let mut words = redis::Cmd::new();
            for word in command.split('|') {
                words.arg(word.strip_prefix('@').map_or(word.to_owned(), script));
            }
            stream.write_all(&words.get_packed_command()).await.unwrap();
        }
        let reply = next_reply(stream).await;
        let timeless = (reply.rsplit_once("$16")).filter(|_| reply.starts_with(r"*4\r\n$3\r\nwon"));
        replies.push(format!("{line} => {}", timeless.map_or(&*reply, |it| it.0)));
    }
    replies
}

fn assert_conforms(case: Case) {
    let simulated = simulate(1, async |world| {
        let link = world.link(Network::new(0, 1000));
        let connect = async || world.redis.connect(&link).await.unwrap();
        transcript(case, [connect().await, connect().await]).await
    });
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let real = runtime.enable_all().build().unwrap().block_on(async {
        let redis = Redis::start().await;
        let connect = async || TcpStream::connect(redis.addr()).await.unwrap();
        let ends = [connect().await, connect().await];
        within("the replies", transcript(case, ends)).await
    });
    for (simulated, real) in simulated.iter().zip(&real) {
        assert_eq!(simulated, real);
    }
}

#[test]
fn strings() {
    assert_conforms(
        "PING
        PING|echo
        CLIENT|SETNAME|shop
        AUTH|default|any
        GET|a
        SET|a|hello|XX
        SET|a|hello|NX
        set|a|other|nx
        SET|b|
        MGET|a|b|c
        EXISTS|a|a|c
        STRLEN|a
        STRLEN|c
        GETRANGE|a|0|-1
        GETRANGE|a|1|2
        GETRANGE|a|3|99
        GETRANGE|a|5|9
        GETRANGE|a|-3|-2
        GETRANGE|a|-1|-3
        GETRANGE|a|-9|-20
        GETRANGE|a|0|-20
        GETRANGE|c|0|9
        GETRANGE|a|x|9
        SETRANGE|a|1|EL
        SETRANGE|a|7|!
        SETRANGE|a|-1|!
        SETRANGE|c|9|
        SETRANGE|d|2|x
        MGET|a|c|d
        BITFIELD|e|SET|u1|9|1|SET|u1|9|1|SET|u1|0|1|SET|u1|0|0
        GET|e
        DEL|a|c
        UNLINK|b
        FLUSHALL
        EXISTS|d|e",
    );
}

#[test]
fn hashes_and_wrong_types() {
    assert_conforms(
        "HGETALL|h
        HLEN|h
        HGET|h|z
        HSET|h|z|1|a|2
        HLEN|h
        HGET|h|z
        HGET|h|y
        HSET|h|z|3
        HGETALL|h
        GET|h
        MGET|h
        GETEX|h|EX|9
        STRLEN|h
        GETRANGE|h|0|1
        SETRANGE|h|0|x
        BITFIELD|h|SET|u1|0|1
        HDEL|h|z|a|b
        EXISTS|h
        HSET|h|a|1
        SET|h|text
        HLEN|h
        HGET|h|a
        HGETALL|h",
    );
}

#[test]
fn expiry() {
    assert_conforms(
        "PTTL|a
        PEXPIRE|a|10
        SET|a|1|PX|0
        SET|a|1|PX|1.5
        SET|a|1|PX|9223372036854775807
        SET|a|1|PX|10
        SET|b|1|EX|900
        SET|b|2|KEEPTTL
        SETRANGE|b|0|3
        EVAL|return math.ceil(redis.call('PTTL', KEYS[1]) / 100000)|1|b
        GETEX|b|EX|2000
        EVAL|return math.ceil(redis.call('PTTL', KEYS[1]) / 100000)|1|b
        SET|b|4
        PTTL|b
        SET|c|1
        PEXPIRE|c|10
        SET|d|1
        PEXPIRE|d|0
        PEXPIREAT|e|9000000000000
        SET|e|1|PX|10
        PEXPIREAT|e|9000000000000
        EVAL|return redis.call('PTTL', KEYS[1]) > 1e12|1|e
        PERSIST|e
        PERSIST|e
        PTTL|e
        PEXPIREAT|e|1
        PERSIST|e
        WAIT
        MGET|a|b|c|d
        DEL|a
        SET|c|2|KEEPTTL
        PTTL|c",
    );
}

#[test]
fn messages() {
    assert_conforms(
        "PUBLISH|news|unheard
        > SUBSCRIBE|news|sport
        >
        > SUBSCRIBE|news
        PUBSUB|NUMSUB|news|other
        PUBLISH|news|first
        PUBLISH|other|unheard
        EVAL|return redis.call('PUBLISH', 'sport', ARGV[1])|0|second
        >
        >
        > PING
        > PING|echo
        > GET|a",
    );
}

#[test]
fn scripts() {
    assert_conforms(
        r"EVALSHA|e0e1f9fabfc9d4800c877a703b823ac0578ff8db|0
        EVAL|return 1|0
        EVALSHA|e0e1f9fabfc9d4800c877a703b823ac0578ff8db|0
        SCRIPT|FLUSH
        EVALSHA|e0e1f9fabfc9d4800c877a703b823ac0578ff8db|0
        SCRIPT|LOAD|return 1
        EVAL|return { KEYS[1], ARGV[2], 2.9, -2.9, true, false, { 'x' }, nil, 1 }|1|k|a|b
        EVAL|return 1800000000000123|0
        EVAL|return|0
        EVAL|return { redis.call('GET', 'k') == false, redis.call('SET', 'k', 1800000000000123).ok }|0
        EVAL|return redis.call('SET', 'half', 0.5)|0
        MGET|k|half
        EVAL|return redis.call('PEXPIRE', 'k', 1e17)|0
        EVAL|return redis.call('SET', 'k', false)|0
        EVAL|return redis.pcall('HGETALL', 'k').err|0
        EVAL|redis.call('HGETALL', 'k') return 1|0
        EVAL|return redis.error_reply('OOM no room')|0
        EVAL|return redis.status_reply('FINE')|0
        EVAL|return unknown|0
        EVAL|global = 1|0
        EVAL|return struct.pack('>I4', 1800000000) .. struct.pack('>I2', 258)|0
        EVAL|return string.format('%013.0f %s', 2^40, tonumber('fffffffffffff', 16))|0
        EVAL|local time = redis.call('TIME') return { #time, #time[1], type(time[2]) }|0",
    );
}

#[test]
fn the_librarys_scripts() {
    assert_conforms(
        "> SUBSCRIBE|events|inbox:bb
        >
        EVAL|@claim|1|k|a1|30000|wait||aa
        EVAL|@claim|1|k|a1|30000|wait||aa
        EVAL|@renew|1|k|a1|30000
        EVAL|@renew|1|k|b2|30000
        EVAL|@store|1|k|b2|events|inbox:|stored|0123456789abcdefvalue|0|fill|
        EVAL|@store|1|k|a1|events|inbox:|stored|0123456789abcdefvalue|0|replace|
        GET|k
        EVAL|@claim|1|k|b2|30000|wait||bb
        EVAL|@claim|1|k|b2|30000|steal||bb
        EVAL|@release|1|k|b2|events|inbox:|freed
        GET|k
        EVAL|@invalidate|1|k|events|runs|run||0|gone|too
        >
        >
        EVAL|@invalidate|1|k|events|inbox:bb|run||0|gone|too
        >
        EXISTS|k
        EVAL|@invalidate|2|k|v|events|runs||left|30000|version|60000
        GET|k
        GETRANGE|v|0|3
        DEL|v
        EVAL|@version|1|v|1f|1800000000000000|0
        EVAL|@version|1|v|2e|1900000000000000|0",
    );
}
