//! Black-box load for any server that turns `POST {threadId, content}` into a stream of a
//! producer's text. One process plays both ends, so one clock times every token.
//!
//! turnload --target HOST:PORT --path /api/chat --producer-port P --pids PID,PID
//!          --conns N --tokens N --gap-ms MS --warm S --secs S [--key BEARER]
//!
//! The producer speaks turnd's vocabulary, OpenAI's or Anthropic's, by the path that it is called at, and takes hooks
//! at `/hook`. Prints one JSON line. CPU and memory cover the process trees under `--pids`.
use std::{cell::RefCell, collections::HashMap, fs, io, io::Write as _, rc::Rc, time::Duration};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream},
    task::{LocalSet, spawn_local},
    time::{Instant, sleep, sleep_until},
};

struct Run {
    args: HashMap<String, String>,
    epoch: Instant,
    stats: RefCell<Stats>,
}

#[derive(Default)]
struct Stats {
    latency_us: Vec<u32>,
    first_token_us: Vec<u32>,
    turns: u64,
    bad_turns: u64,
}

impl Run {
    fn text(&self, name: &str) -> &str {
        self.args.get(name).map_or("", String::as_str)
    }
    fn num(&self, name: &str) -> u64 {
        self.text(name).parse().unwrap_or_else(|_| panic!("--{name} takes a number"))
    }
    fn now_us(&self) -> u64 {
        self.epoch.elapsed().as_micros() as u64
    }
}

/// Reads one HTTP/1.1 message, hands its body to `sink` piece by piece, returns its first line.
async fn read_message(conn: &mut BufReader<TcpStream>, mut sink: impl FnMut(&[u8])) -> io::Result<String> {
    let (mut first, mut line, mut piece) = (String::new(), String::new(), Vec::new());
    if conn.read_line(&mut first).await? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut length = None;
    let mut chunked = false;
    while {
        line.clear();
        conn.read_line(&mut line).await? > 2
    } {
        let header = line.to_ascii_lowercase();
        chunked |= header.starts_with("transfer-encoding");
        length = length.or(header.strip_prefix("content-length:").and_then(|n| n.trim().parse().ok()));
    }
    if !chunked {
        piece.resize(length.unwrap_or(0), 0);
        conn.read_exact(&mut piece).await?;
        sink(&piece);
        return Ok(first);
    }
    loop {
        line.clear();
        conn.read_line(&mut line).await?;
        let size = usize::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
        piece.resize(size + 2, 0);
        conn.read_exact(&mut piece).await?;
        if size == 0 {
            return Ok(first);
        }
        sink(&piece[..size]);
    }
}

/// What comes before the tokens, on either side of each one, and after them.
struct Dialect(&'static str, [&'static str; 2], &'static str);

const NATIVE: Dialect = Dialect("", [r#"{"type":"text","text":""#, "\"}\n"], "{\"type\":\"done\"}\n");
const OPENAI: Dialect = Dialect(
    "",
    [
        r#"data: {"id":"chatcmpl-0123456789abcdefghijklmnopqrs","object":"chat.completion.chunk","created":1798761600,"model":"m","choices":[{"index":0,"delta":{"content":""#,
        "\"},\"logprobs\":null,\"finish_reason\":null}],\"usage\":null}\n\n",
    ],
    "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n",
);
const ANTHROPIC: Dialect = Dialect(
    concat!(
        r#"data: {"type":"message_start","message":{"model":"m","usage":{"input_tokens":1,"output_tokens":1}}}"#,
        "\n\n",
        r#"data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}"#,
        "\n\n",
    ),
    [
        "event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"index\":0,\"delta\":{\"type\":\"text_delta\",\"text\":\"",
        "\"}}\n\n",
    ],
    concat!(
        r#"data: {"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":1}}"#,
        "\n\n",
        r#"data: {"type":"message_stop"}"#,
        "\n\n",
    ),
);

async fn produce(run: Rc<Run>, socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut conn = BufReader::with_capacity(2048, socket);
    let (tokens, gap) = (run.num("tokens"), Duration::from_millis(run.num("gap-ms")));
    loop {
        let Dialect(opening, [before, after], closing) = match read_message(&mut conn, |_| ()).await?.split(' ').nth(1)
        {
            Some("/v1/chat/completions") => OPENAI,
            Some("/v1/messages") => ANTHROPIC,
            Some("/hook") => {
                conn.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 16\r\n\r\n{\"proceed\":true}").await?;
                continue;
            }
            _ => NATIVE,
        };
        let mut out = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n".to_vec();
        if !opening.is_empty() {
            write!(out, "{:x}\r\n{opening}\r\n", opening.len())?;
        }
        let start = Instant::now();
        for i in 0..tokens {
            if !gap.is_zero() {
                sleep_until(start + gap * i as u32).await;
            }
            let line = format!("{before}~{};{after}", run.now_us());
            write!(out, "{:x}\r\n{line}\r\n", line.len())?;
            if !gap.is_zero() || out.len() > 16 << 10 {
                conn.write_all(&out).await?;
                out.clear();
            }
        }
        write!(out, "{:x}\r\n{closing}\r\n0\r\n\r\n", closing.len())?;
        conn.write_all(&out).await?;
    }
}

async fn converse(run: &Run, client: u64, turn: &mut u64) -> io::Result<()> {
    let socket = TcpStream::connect(run.text("target")).await?;
    socket.set_nodelay(true)?;
    let mut conn = BufReader::with_capacity(8192, socket);
    let tokens = run.num("tokens");
    loop {
        *turn += 1;
        let body = format!(r#"{{"threadId":"load-{}-{client}-{turn}","content":"go"}}"#, std::process::id());
        let request = format!(
            "POST {} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            run.text("path"),
            run.text("key"),
            body.len()
        );
        let sent = run.now_us();
        conn.write_all(request.as_bytes()).await?;
        let (mut seen, mut tail) = (0, Vec::new());
        let status = read_message(&mut conn, |piece| {
            tail.extend_from_slice(piece);
            let Some(end) = memchr::memrchr(b'\n', &tail) else { return };
            let (now, mut stats) = (run.now_us(), run.stats.borrow_mut());
            for at in memchr::memchr_iter(b'~', &tail[..end]) {
                if seen == tokens {
                    break; // a closing event may repeat the whole text
                }
                let digits = tail[at + 1..].iter().take_while(|b| b.is_ascii_digit());
                let stamp = digits.fold(0, |n, b| n * 10 + u64::from(b - b'0'));
                stats.latency_us.push(now.saturating_sub(stamp) as u32);
                if seen == 0 {
                    stats.first_token_us.push((now - sent) as u32);
                }
                seen += 1;
            }
            tail.drain(..=end);
        })
        .await?;
        let good = status.contains(" 200") && seen == tokens;
        let mut stats = run.stats.borrow_mut();
        *if good { &mut stats.turns } else { &mut stats.bad_turns } += 1;
    }
}

/// CPU microseconds and resident KiB of `root` and its descendants.
fn usage(root: &str) -> (u64, u64) {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let stat = read(format!("/proc/{root}/stat"));
    let fields: Vec<u64> = stat.rsplit(") ").next().unwrap_or("").split(' ').map(|f| f.parse().unwrap_or(0)).collect();
    let Some(ticks) = fields.get(11..15) else { return (0, 0) };
    let mut total = (ticks.iter().sum::<u64>() * 10_000, fields[21] * 4);
    for task in fs::read_dir(format!("/proc/{root}/task")).into_iter().flatten().flatten() {
        for child in read(format!("{}/children", task.path().display())).split_whitespace() {
            let (cpu, rss) = usage(child);
            total = (total.0 + cpu, total.1 + rss);
        }
    }
    total
}

fn quantile_ms(samples: &mut [u32], q: f64) -> f64 {
    if samples.is_empty() {
        return -1.0;
    }
    f64::from(*samples.select_nth_unstable(((samples.len() - 1) as f64 * q) as usize).1) / 1000.0
}

async fn drive(run: Rc<Run>) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], run.num("producer-port") as u16).into())?;
    let (listener, shared) = (socket.listen(8192)?, run.clone());
    spawn_local(async move {
        while let Ok((socket, _)) = listener.accept().await {
            spawn_local(produce(shared.clone(), socket));
        }
    });
    let (conns, warm) = (run.num("conns"), Duration::from_secs(run.num("warm")));
    for client in 0..conns {
        let run = run.clone();
        spawn_local(async move {
            sleep(warm.mul_f64(0.8 * client as f64 / conns as f64)).await;
            let mut turn = 0;
            while converse(&run, client, &mut turn).await.is_err() {
                run.stats.borrow_mut().bad_turns += 1;
                sleep(Duration::from_millis(200)).await;
            }
        });
    }
    let sample = || run.text("pids").split(',').map(usage).collect::<Vec<_>>();
    sleep(warm).await;
    let (early, before, start) = (run.stats.take(), sample(), Instant::now());
    sleep(Duration::from_secs(run.num("secs"))).await;
    let (mut stats, after, secs) = (run.stats.take(), sample(), start.elapsed().as_secs_f64());
    let events = stats.latency_us.len().max(1) as f64;
    let cpu: Vec<f64> = before.iter().zip(&after).map(|(b, a)| a.0.saturating_sub(b.0) as f64).collect();
    let total: f64 = cpu.iter().sum();
    println!(
        r#"{{"events_s":{:.0},"turns_s":{:.1},"bad_turns":{},"p50_ms":{:.2},"p99_ms":{:.2},"first_token_p50_ms":{:.2},"cpu_us_event":{:.2},"cpu_us_turn":{:.0},"cores":{:.2?},"server_rss_mb":{}}}"#,
        events / secs,
        stats.turns as f64 / secs,
        stats.bad_turns + early.bad_turns,
        quantile_ms(&mut stats.latency_us, 0.5),
        quantile_ms(&mut stats.latency_us, 0.99),
        quantile_ms(&mut stats.first_token_us, 0.5),
        total / events,
        total / stats.turns.max(1) as f64,
        cpu.iter().map(|c| c / secs / 1e6).collect::<Vec<_>>(),
        after[0].1 / 1024
    );
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let args =
        words.as_chunks().0.iter().map(|[name, value]| (name.trim_start_matches('-').into(), value.clone())).collect();
    let run = Rc::new(Run { args, epoch: Instant::now(), stats: RefCell::default() });
    assert!(run.text("target").starts_with("127."), "the target must be on loopback");
    LocalSet::new().run_until(drive(run)).await
}
