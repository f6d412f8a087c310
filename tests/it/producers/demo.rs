//! The `demo` producer.

use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use turnd::{
    model::{Ask, Event},
    producer::{Control, Output},
};

use super::{Run, call, producer};

#[tokio::test]
async fn it_says_what_it_is_and_goes_on_from_a_cursor_on_another_node() {
    let mut call = call("A task for a tool");
    let first = Run::of(producer("kind = 'demo'").produce(call.clone())).await;
    for expected in ["scripted", "OPENAI_MODEL", "You said: A task for a tool"] {
        assert!(first.text().contains(expected), "{}", first.text());
    }
    let mut kinds: Vec<_> = first.events().map(Event::kind).collect();
    kinds.dedup();
    assert_eq!(kinds, ["text", "reasoning", "tool_call", "tool_result", "text", "usage"]);

    let (seen, rest) = first.outputs.split_at(first.outputs.len() - 3);
    let Some(Output::Resumable(_, cursor)) = seen.last() else { panic!("an event has no cursor") };
    call.resume = Some(cursor.clone());
    assert_eq!(Run::of(producer("kind = 'demo'").produce(call)).await.outputs, rest);
}

#[tokio::test]
async fn it_asks_and_waits_for_the_answer() {
    let (demo, call) = (producer("kind = 'demo'"), call("Ask me."));
    let mut stream = demo.produce(call.clone());
    let ask = loop {
        if let Output::Resumable(Event::Interaction { request }, _) = stream.next().await.unwrap().unwrap() {
            break Ask::parse(&request).unwrap();
        }
    };
    assert!(stream.next().now_or_never().is_none());

    let answer = json!({ "id": ask.id, "outcome": "accepted", "data": { "colour": ["green"] } });
    let answer = serde_json::from_value(answer).unwrap();
    ask.check_answer(&answer).unwrap();
    let answer = Control::Answer(answer);
    demo.control(&call.turn, &answer).await.unwrap();
    let Some(Ok(Output::Resumable(event, _))) = stream.next().await else { panic!("the demo did not go on") };
    assert_eq!(event, Event::text("You picked green.\n\n"));

    drop(stream);
    assert!(demo.control(&call.turn, &answer).await.is_err());
}
