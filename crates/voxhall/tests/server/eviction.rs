//! Who gives way when memory is short, with recognisers that only say their names.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use voxhall_engine::model::{Device, Due, Fault, KnownModel, LoadError, Model, NoRoom, Worker};
use voxhall_engine::{Engine, Limits, ModelKind, Transcript, TranscriptionEvent, TranscriptionRequest};
use voxhall_server::{ModelSource, OnDemand, Options, Report};

use crate::support::{Api, Reply};
use crate::voices::form_to;

const CAPACITY: usize = 10;
const SIZES: [(&str, usize); 6] = [("a", 4), ("b", 4), ("c", 4), ("large", 9), ("vast", 11), ("broken", 1)];
const CLIP: &[u8] = include_bytes!("../../../voxhall-models/testdata/whisper/0.mp3");

type Names = Arc<Mutex<Vec<&'static str>>>;

#[derive(Default)]
struct Source {
    in_memory: Names,
    loads: Names,
}

struct Namer(&'static str, Names);

impl Drop for Namer {
    fn drop(&mut self) {
        self.1.lock().unwrap().retain(|name| *name != self.0);
    }
}

impl Worker for Namer {
    type Input = TranscriptionRequest;
    type Output = TranscriptionEvent;
    type Task = Option<Transcript>;

    fn prepare(&self, _: TranscriptionRequest) -> Result<Self::Task, Fault> {
        let mut transcript = Transcript::default();
        transcript.text = self.0.to_owned();
        Ok(Some(transcript))
    }

    fn poll(&self, task: &mut Self::Task) -> Result<Due<TranscriptionEvent>, Fault> {
        Ok(task.take().map_or(Due::Done, |transcript| Due::Output(TranscriptionEvent::All(transcript))))
    }

    fn step(&self, _: u8, _: &mut [&mut Self::Task]) -> Result<(), Fault> {
        Err("it has no steps".into())
    }
}

impl ModelSource for Source {
    fn on_disk(&self) -> Vec<KnownModel> {
        SIZES.map(|(name, _)| KnownModel::named(name, ModelKind::Recogniser)).into()
    }

    fn to_pull(&self, _: ModelKind, _: &str) -> Option<String> {
        None
    }

    fn pull(&self, _: &str, _: Box<Report>) -> Result<(), String> {
        Err("there is no hub".to_owned())
    }

    fn load(&self, name: &str, _: bool) -> Result<(Model, usize), LoadError> {
        let entry = |name| SIZES.into_iter().find(|(own, _)| *own == name).unwrap();
        let (name, bytes) = entry(name);
        // Long enough for other callers to arrive, and for the last one's model to be let go.
        std::thread::sleep(Duration::from_millis(100));
        let used: usize = self.in_memory.lock().unwrap().iter().map(|name| entry(name).1).sum();
        if let lacking_bytes @ 1.. = (used + bytes).saturating_sub(CAPACITY) {
            let figures = format!("it needs {bytes}, and {} is available", CAPACITY - used);
            return Err(LoadError::NoRoom(NoRoom { figures, lacking_bytes, is_on_card: false }));
        }
        if name == "broken" {
            return Err(LoadError::Failed("/secret/path is damaged".to_owned()));
        }
        [&self.in_memory, &self.loads].iter().for_each(|names| names.lock().unwrap().push(name));
        Ok((Model::recogniser(name, Device::CPU, Namer(name, self.in_memory.clone())), bytes))
    }

    fn release_memory(&self) {}
}

#[test]
fn callers_share_a_load_and_the_least_recently_used_gives_way_only_if_that_helps() {
    let (source, mut options) = (Arc::new(Source::default()), Options::default());
    options.recogniser_names = vec!["usual".to_owned()];
    options.on_demand = Some(OnDemand {
        source: source.clone(),
        unload_after: Duration::MAX,
        offers_disk: true,
        recogniser: None,
    });
    let (api, _runtime) = Api::with_options(Engine::start(Vec::new(), Limits::default()).unwrap(), options);
    let ask = |model| form_to(&api, "/v1/audio/transcriptions", &[("model", model)], ("file", CLIP));
    let hear = |model| assert_eq!(ask(model).json()["text"], model);
    let names = |names: &Names| names.lock().unwrap().join(" ");
    let refusal = |reply: Reply| (reply.status, reply.json()["message"].as_str().unwrap().to_owned());

    std::thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(|| hear("a")))));
    ["b", "a", "c"].into_iter().for_each(hear);
    assert_eq!([names(&source.loads), names(&source.in_memory)], ["a b c", "a c"]);

    assert_eq!(
        refusal(ask("vast")),
        (503, "there is no room for vast: it needs 11, and 2 is available".into())
    );
    assert_eq!(
        refusal(ask("broken")),
        (500, "broken could not be loaded; the server's log has the cause".into())
    );
    assert_eq!(names(&source.in_memory), "a c");

    hear("large");
    assert_eq!([names(&source.loads), names(&source.in_memory)], ["a b c large", "large"]);
}
