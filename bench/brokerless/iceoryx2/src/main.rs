//! Usage: iceoryx2-round-trip ask|answer NAME
//! 100 bytes to and fro between two processes that poll. The asker prints its percentiles in microseconds.
use iceoryx2::prelude::*;
use std::time::Instant;

const WARMUP: usize = 200_000;
const MEASURED: usize = 500_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, role, name] = &arguments[..] else { return Err("expected a role and a name".into()) };
    set_log_level(LogLevel::Error);
    let asks = role == "ask";
    let node = NodeBuilder::new().create::<ipc::Service>()?;
    let open = |is_request: bool| -> Result<_, Box<dyn std::error::Error>> {
        let name: ServiceName = format!("{name}/{is_request}").as_str().try_into()?;
        Ok(node.service_builder(&name).publish_subscribe::<[u8; 100]>().open_or_create()?)
    };
    let (out, back) = (open(asks)?, open(!asks)?);
    let (subscriber, publisher) = (back.subscriber_builder().create()?, out.publisher_builder().create()?);
    let receive = || loop {
        if let Some(sample) = subscriber.receive().expect("a receive") {
            break *sample;
        }
    };

    let mut nanoseconds = Vec::with_capacity(WARMUP + MEASURED);
    for number in 0..WARMUP + MEASURED {
        if !asks {
            publisher.send_copy(receive())?;
            continue;
        }
        let (request, start) = ([number as u8; 100], Instant::now());
        while publisher.send_copy(request)? == 0 {} // until the answerer is there
        assert_eq!(receive(), request);
        nanoseconds.push(start.elapsed().as_nanos());
    }
    if asks {
        nanoseconds[WARMUP..].sort_unstable();
        let at = |thousandths: usize| nanoseconds[WARMUP + MEASURED * thousandths / 1000] as f64 / 1000.0;
        println!("{:.2} {:.2} {:.2}", at(500), at(990), at(999));
    }
    Ok(())
}
