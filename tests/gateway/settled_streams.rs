//! Streams whose events repeat, and so go from socket to socket. The test plays both ends by hand, and sends an event
//! only when the one before has arrived, so that each comes in a read of its own.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::*;

trait Socket: Read + Write {}
impl<S: Read + Write> Socket for S {}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protocol {
    Chunked,
    /// HTTP/1.0, whose body ends with its connection.
    Unframed,
    Tls,
}

struct Ends {
    gateway: Gateway,
    listener: TcpListener,
    client: BufReader<Box<dyn Socket>>,
    protocol: Protocol,
    /// Has arrived at the client, and has not been looked at.
    unread: Vec<u8>,
}

/// The provider's end of one call.
struct Upstream {
    socket: TcpStream,
    request: Value,
}

fn event(delta: Value, finish: Option<&str>) -> String {
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
    let chunk =
        json!({"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": MAIN, "choices": [choice]});
    format!("data: {chunk}\n\n")
}

fn text(text: &str) -> String {
    event(json!({"content": text}), None)
}

fn call(fragment: Value) -> String {
    event(json!({"tool_calls": [with(json!({"index": 0}), fragment)]}), None)
}

fn opening_of(tool: &str) -> String {
    call(json!({"id": "call_1", "type": "function", "function": {"name": tool, "arguments": ""}}))
}

fn arguments(text: &str) -> String {
    call(json!({"function": {"arguments": text}}))
}

fn chunked(data: &str) -> String {
    format!("{:x}\r\n{data}\r\n", data.len())
}

fn read_head(from: &mut impl BufRead) -> Vec<String> {
    from.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect()
}

impl Upstream {
    fn send(&mut self, data: &str) {
        self.socket.write_all(chunked(data).as_bytes()).unwrap();
    }

    /// For events that the client never sees. The pauses only make separate reads likely.
    fn trickle(&mut self, events: impl IntoIterator<Item = String>) {
        for event in events {
            self.send(&event);
            sleep(Duration::from_millis(5));
        }
    }

    fn finish(mut self, reason: &str) {
        self.send(&ending(reason));
        self.send("");
    }
}

impl Ends {
    fn new(protocol: Protocol, settings: &str) -> Self {
        println!("{protocol:?}");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut gateway = Gateway::configure(&Provider::saying("unused"), settings).env("SUBLET_LOG", "debug");
        gateway.reconfigure(&format!("providers.fake.base_url = 'http://{}/v1'", listener.local_addr().unwrap()));
        let trust = (protocol == Protocol::Tls).then(|| gateway.certify());
        if trust.is_some() {
            gateway.reconfigure(TLS);
        }
        gateway.restart();
        let socket = TcpStream::connect(gateway.url("").split('/').nth(2).unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let socket: Box<dyn Socket> = match trust {
            Some(trust) => Box::new(trust.secure(socket)),
            None => Box::new(socket),
        };
        Self { gateway, listener, client: BufReader::new(socket), protocol, unread: Vec::new() }
    }

    /// Starts a request, whose reply has then said "one two three four" in repeats.
    fn settle(&mut self) -> Upstream {
        let body = with(self.gateway.body(ask("go").tools(["read"])), json!({"stream": true})).to_string();
        let version = if self.protocol == Protocol::Unframed { "1.0" } else { "1.1" };
        let head =
            format!("POST /v1/chat/completions HTTP/{version}\r\nhost: localhost\r\ncontent-length: {}", body.len());
        self.client.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut upstream = self.accept(&event(json!({"role": "assistant", "content": ""}), None));
        assert!(read_head(&mut self.client)[0].ends_with("200 OK"));
        assert!(self.next_event().contains("assistant"));
        self.pass(&mut upstream, ["one", " two", " three", " four"].map(text));
        upstream
    }

    /// The head goes with the first event, or a keep-alive could open the stream under another id.
    fn accept(&self, first: &str) -> Upstream {
        let (mut socket, _) = eventually("a call", || self.listener.accept().ok());
        socket.set_nonblocking(false).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut reader = BufReader::new(&socket);
        let length = read_head(&mut reader).iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let request = serde_json::from_reader(reader.take(length.unwrap())).unwrap();
        let head =
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\ntransfer-encoding: chunked";
        socket.write_all(format!("{head}\r\n\r\n{}", chunked(first)).as_bytes()).unwrap();
        Upstream { socket, request }
    }

    /// Each event must reach the client as it was sent.
    #[track_caller]
    fn pass(&mut self, upstream: &mut Upstream, events: impl IntoIterator<Item = String>) {
        for event in events {
            upstream.send(&event);
            assert_eq!(self.next_word(), event);
        }
    }

    /// The next event that is no keep-alive.
    fn next_word(&mut self) -> String {
        std::iter::repeat_with(|| self.next_event()).find(|next| *next != event(json!({}), None)).unwrap()
    }

    /// Empty at the end of the body.
    fn next_event(&mut self) -> String {
        loop {
            if let Some(end) = memchr::memmem::find(&self.unread, b"\n\n") {
                return String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            }
            if self.read_more() == 0 {
                assert_eq!(self.unread, b"");
                return String::new();
            }
        }
    }

    fn read_more(&mut self) -> usize {
        if self.protocol == Protocol::Unframed {
            return self.client.read_until(b'\n', &mut self.unread).unwrap();
        }
        let mut line = String::new();
        self.client.read_line(&mut line).unwrap();
        let length = usize::from_str_radix(line.strip_suffix("\r\n").unwrap(), 16).unwrap();
        let mut chunk = vec![0; length + 2];
        self.client.read_exact(&mut chunk).unwrap();
        self.unread.extend(chunk.strip_suffix(b"\r\n").unwrap());
        length
    }

    fn rest(&mut self) -> String {
        std::iter::repeat_with(|| self.next_word()).take_while(|event| !event.is_empty()).collect()
    }
}

fn ending(reason: &str) -> String {
    event(json!({}), Some(reason)) + "data: [DONE]\n\n"
}

#[test]
fn text_reasoning_and_arguments_arrive_as_they_were_sent() {
    let direct = [Protocol::Chunked, Protocol::Unframed, Protocol::Tls].map(|protocol| (protocol, ""));
    for (protocol, settings) in direct.into_iter().chain([(Protocol::Chunked, "providers.fake.http2 = true")]) {
        let mut ends = Ends::new(protocol, settings);
        for _ in 0..if protocol == Protocol::Unframed { 1 } else { 2 } {
            let mut upstream = ends.settle();
            let words = ["", "林檎 🙂", "\"\\\n\n", "data: x", &"long".repeat(2000), "z"];
            ends.pass(&mut upstream, words.map(text));
            ends.pass(&mut upstream, words.map(|word| event(json!({"reasoning_content": word}), None)));
            upstream.send(&opening_of("read"));
            assert!(ends.next_event().contains("call_1"));
            ends.pass(&mut upstream, ["{", "\"pa", "th\"", ":", "\"a\"", "}"].map(arguments));
            upstream.finish("tool_calls");
            assert_eq!(ends.rest(), ending("tool_calls"));
        }
        // Once for each of the three kinds in each request.
        let stays = ends.gateway.log().matches("events took the lane").count();
        assert!(if protocol == Protocol::Unframed { stays == 0 } else { stays >= 6 }, "{stays}");
    }
}

#[test]
fn what_is_no_plain_repeat_is_read_as_ever() {
    let mut ends = Ends::new(Protocol::Chunked, "");
    let mut upstream = ends.settle();
    let odd = text("odd");
    let mut cases = vec![
        [format!(": comment\n\n{odd}"), String::new()],
        [format!("event: chunk\n{odd}"), String::new()],
        [odd.replace('\n', "\r\n"), String::new()],
        [odd.replace("data: ", "data:"), String::new()],
    ];
    cases.extend((1..odd.len()).map(|cut| [odd[..cut].to_owned(), odd[cut..].to_owned()]));
    for [first, second] in cases {
        upstream.send(&(text("before") + &first));
        assert_eq!(ends.next_event(), text("before"));
        upstream.send(&(second + &text("after")));
        assert_eq!([ends.next_event(), ends.next_event()], [odd.clone(), text("after")], "{first:?}");
    }
    // The bytes of a repeat, as the second line of an event that is not JSON.
    upstream.send(&(text("before") + "data: {\n"));
    assert_eq!(ends.next_event(), text("before"));
    upstream.send(&odd);
    assert!(ends.rest().starts_with(r#"data: {"error":"#));
}

#[test]
fn the_next_round_reads_all_the_text_and_the_client_none_of_the_call() {
    let mut ends = Ends::new(Protocol::Chunked, "");
    let mut first = ends.settle();
    ends.pass(&mut first, [" five", " six"].map(text));
    first.send(&opening_of("delegate"));
    let order = json!({"tasks": [{"task": "look"}]}).to_string();
    first.trickle(order.chars().map(|letter| arguments(&letter.to_string())));
    first.finish("tool_calls");

    let mut sub_agent = ends.accept(&text("It is"));
    sub_agent.trickle([" hid", "den", " from", " the", " client"].map(text));
    sub_agent.finish("stop");

    let renamed = |word: &str| text(word).replace("c1", "c2");
    let mut second = ends.accept(&renamed("Then"));
    let said = second.request["messages"].list().iter().find(|message| message["role"] == "assistant").unwrap();
    assert_eq!(said["content"], "one two three four five six");
    assert_eq!(ends.next_word(), text("\n\nThen"));
    for word in [" a", " b", " c", " d"] {
        second.send(&renamed(word));
        assert_eq!(ends.next_word(), text(word));
    }
    second.finish("stop");
    assert_eq!(ends.rest(), ending("stop"));
}

#[test]
fn a_client_that_leaves_ends_the_call_and_is_charged_for_every_repeat() {
    let mut ends = Ends::new(Protocol::Chunked, "");
    let mut upstream = ends.settle();
    ends.pass(&mut upstream, vec![text(&"word".repeat(100)); 10]);
    drop(ends.client);
    assert_eq!(upstream.socket.read(&mut [0]).unwrap(), 0);
    let row = &ends.gateway.executions("", 1)[0];
    assert_eq!((row["status"].str(), &row["estimated"]), ("cancelled", &json!(true)));
    assert!((1000..1010).contains(&row["tokens"]["output"].count()), "{row}");
}

#[test]
fn a_provider_that_breaks_off_gives_an_error_event() {
    for last_bytes in ["", "0\r\n\r\n", "not a length\r\n"] {
        let mut ends = Ends::new(Protocol::Chunked, "");
        ends.settle().socket.write_all(last_bytes.as_bytes()).unwrap();
        let rest = ends.rest();
        assert!(rest.starts_with(r#"data: {"error":"#) && rest.contains("could not be read whole"), "{rest}");
    }
}

#[test]
fn silence_after_repeats_gets_keep_alives_and_then_an_error() {
    let mut ends = Ends::new(Protocol::Chunked, "server.keepalive = '500ms'\ndelegation.idle_timeout = '3s'");
    let mut upstream = ends.settle();
    assert_eq!(ends.next_event(), event(json!({}), None));
    ends.pass(&mut upstream, [" five", " six"].map(text));
    assert!(ends.rest().starts_with(r#"data: {"error":"#));
}

#[test]
fn repeats_put_off_the_keep_alive_and_the_idle_timeout() {
    let limit = Duration::from_secs(1);
    for setting in ["server.keepalive", "delegation.idle_timeout"] {
        let mut ends = Ends::new(Protocol::Chunked, &format!("{setting} = '{limit:?}'"));
        let began = Instant::now();
        let (mut upstream, mut last_sent_at) = (ends.settle(), began);
        while began.elapsed() < 2 * limit {
            let sent_at = Instant::now();
            upstream.trickle([text("more")]);
            if ends.next_event() != text("more") {
                assert!(last_sent_at.elapsed() >= limit, "{setting} ran out with no such silence");
                break;
            }
            last_sent_at = sent_at;
        }
    }
}

#[test]
fn a_client_that_falls_behind_holds_the_provider_back_and_loses_nothing() {
    for protocol in [Protocol::Chunked, Protocol::Tls] {
        let mut ends = Ends::new(protocol, "");
        let mut upstream = ends.settle();
        let numbered = |number: usize| text(&format!("{number}{}", "x".repeat(9000)));
        upstream.socket.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        let (mut count, mut unsent) = (0, Vec::new());
        while unsent.is_empty() {
            assert!(count < 6000, "the gateway takes more than any buffer should hold");
            unsent = chunked(&numbered(count)).into_bytes();
            match upstream.socket.write(&unsent) {
                Ok(written) => drop(unsent.drain(..written)),
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
            count += 1;
            // Reads of whole events keep the stream in the lane until the client's socket is full.
            sleep(Duration::from_millis(1));
        }
        (0..count - 1).for_each(|number| assert_eq!(ends.next_word(), numbered(number)));
        upstream.socket.set_write_timeout(None).unwrap();
        upstream.socket.write_all(&unsent).unwrap();
        assert_eq!(ends.next_word(), numbered(count - 1));
        ends.pass(&mut upstream, [" five", " six"].map(text));
        upstream.finish("stop");
        assert_eq!(ends.rest(), ending("stop"));
    }
}

#[test]
fn a_drain_lets_the_repeats_run_to_their_end() {
    let mut ends = Ends::new(Protocol::Chunked, "");
    let mut upstream = ends.settle();
    ends.gateway.signal("TERM");
    until("the drain", || ends.gateway.admin("/readyz").status == 503);
    ends.pass(&mut upstream, [" five", " six", " seven"].map(text));
    upstream.finish("stop");
    assert_eq!(ends.rest(), ending("stop"));
    assert_eq!(ends.gateway.exit_code(), Some(0));
}
