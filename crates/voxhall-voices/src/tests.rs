use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use voxhall_audio::{Encoder, Format};
use voxhall_engine::{ModelInfo, Reference, Request, Source};

use super::*;

/// A loudness that rises and falls as speech does.
fn syllables(at: usize) -> f32 {
    0.5 * (at as f32 * 0.0015).sin()
}

/// Tells whether it replaced a voice.
async fn put(store: &Store, name: &str, material: Material) -> Result<bool> {
    let upload = Upload::new(material, &Memory::default()).await?;
    Ok(store.put(name, upload, Description::new()).await?.1)
}

fn recording(pitch: f32, transcript: Option<&str>) -> Material {
    let samples: Vec<_> = (0..12_000).map(|at| syllables(at) * (at as f32 * pitch).sin()).collect();
    let bytes = Encoder::new(Format::Wav, 8000, 8000).unwrap().push(&samples).unwrap();
    Material::Recordings(vec![Recording { bytes, transcript: transcript.map(Into::into) }])
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    entries
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] })
        .filter(|path| !path.ends_with("voices.lock"))
        .collect()
}

fn presets_model() -> Arc<ModelInfo> {
    let mut model = ModelInfo::new("presets", 24_000, 1920);
    (model.voices, model.default_voice) = (vec!["Eric".into(), "Ryan".into()], 1);
    model.into()
}

fn cloning_model() -> Arc<ModelInfo> {
    let mut model = ModelInfo::new("cloning", 24_000, 1920);
    (model.voices, model.clones, model.embedding_width) = (Vec::new(), true, Some(2));
    model.into()
}

async fn resolve(voices: &Voices, name: &str, models: &[Arc<ModelInfo>]) -> Result<Request> {
    let mut request = Request::new("Hi.");
    request.voice = Some(name.to_owned());
    voices.resolve(&mut request, Cloning::default(), models).await.map(|()| request)
}

async fn reference(voices: &Voices, name: &str) -> Reference {
    resolve(voices, name, &[cloning_model()]).await.unwrap().reference.unwrap()
}

#[tokio::test]
async fn the_newest_clip_is_used_at_once_and_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Store::in_folder(&folder.path().join("data")).unwrap();
    let running = Voices::default().with_store(open());
    assert!(running.names(&[cloning_model()]).await.unwrap().is_empty() && files(folder.path()).is_empty());

    for (name, material, is_replaced) in [
        ("pat", recording(0.1, None), false),
        ("Pat", recording(0.2, None), true),
        ("pat", recording(0.2, Some("Hello\r\nthere.\n")), true),
    ] {
        assert_eq!(put(&open(), name, material.clone()).await.unwrap(), is_replaced);
        let wanted = material.into_reference().await.unwrap().id();
        assert_eq!(reference(&running, "PAT").await.id(), wanted);
        assert_eq!(reference(&Voices::default().with_store(open()), "pat").await.id(), wanted);
        assert_eq!(files(folder.path()).len(), 2);
    }
    let stored = reference(&running, "pat").await;
    assert!(
        matches!(stored.source(), Source::Clips(clips) if clips[0].transcript.as_deref() == Some("Hello there."))
    );

    let useless = Material::Recordings(vec![Recording { bytes: vec![1; 99], transcript: None }]);
    assert!(put(&open(), "pat", useless).await.is_err());
    assert_eq!(reference(&running, "pat").await.id(), stored.id());
    assert_eq!([open().remove("pat").await.unwrap(), open().remove("pat").await.unwrap()], [true, false]);
    assert!(files(folder.path()).is_empty() && resolve(&running, "pat", &[cloning_model()]).await.is_err());
}

#[tokio::test]
async fn any_name_stays_inside_the_store() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::in_folder(folder.path()).unwrap();
    let names = ["..", "../../x", "/etc/x", "a b", "ab", "con", "Zoë", &"é".repeat(255), "小明"];
    for name in names {
        put(&store, name, Material::Embedding(vec![0.1, 1e-30])).await.unwrap();
    }
    let listed = store.list().await.unwrap();
    assert!(listed.iter().map(|voice| &voice.name).eq(names));
    assert!(listed.iter().all(|voice| voice.embedding == Some(vec![0.1, 1e-30])));
    assert_eq!(files(&folder.path().join("voices")).len(), names.len());
    for name in ["", " a", "a\nb", &"a".repeat(256)] {
        assert!(put(&store, name, Material::Embedding(vec![0.0; 2])).await.is_err());
    }
}

/// Voices that users have stored must open in every later version.
#[tokio::test]
async fn format_1_opens() {
    let store = Store::in_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/format-1")).unwrap();
    let listed = store.list().await.unwrap();
    let facts: Vec<_> =
        listed.iter().map(|voice| (voice.name.as_str(), voice.summary(), voice.metadata.len())).collect();
    assert_eq!(facts, [("Pat", "clip with transcript".into(), 1), ("sam", "embedding of 2".into(), 0)]);
    let voices = Voices::default().with_store(store);
    assert!(
        matches!(reference(&voices, "sam").await.source(), Source::Embedding(values) if *values == [0.5, -1.25])
    );
    let pat = reference(&voices, "pat").await;
    let Source::Clips(clips) = pat.source() else { panic!() };
    assert_eq!((clips[0].sample_rate, clips[0].transcript.as_deref()), (16_000, Some("A tone.")));
}

#[tokio::test]
async fn a_damaged_or_newer_voice_is_reported_and_spoils_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::in_folder(folder.path()).unwrap();
    for (name, file, content, reason) in [
        ("cut", "json", "{\"version\": 1, \"na", "is damaged"),
        ("future", "json", "{\"version\": 2}", "needs a newer Voxhall"),
        ("rotten", "wav", "RIFF", "the clip is missing or damaged"),
    ] {
        put(&store, name, recording(0.1, None)).await.unwrap();
        let is_target =
            |path: &PathBuf| path.to_str().unwrap().contains(name) && path.extension().unwrap() == file;
        fs::write(files(folder.path()).into_iter().find(is_target).unwrap(), content).unwrap();
        let error = resolve(&Voices::default().with_store(store.clone()), name, &[cloning_model()])
            .await
            .unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    assert!(put(&store, "future", recording(0.1, None)).await.is_err());
    assert_eq!(store.list().await.unwrap().len(), 1);
    assert!(store.remove("cut").await.unwrap());
}

#[tokio::test]
async fn profiles_load_in_any_float_type_and_the_first_is_the_default() {
    let folder = tempfile::tempdir().unwrap();
    let profile =
        Profile { embedding: vec![1.0, -2.0], metadata: [("accent".into(), "Scots".into())].into() };
    fs::write(folder.path().join("zed.safetensors"), profile.to_bytes().unwrap()).unwrap();
    assert_eq!(Profile::read(&folder.path().join("zed.safetensors")).unwrap(), profile);
    let tensor = TensorView::new(Dtype::BF16, vec![1, 2], &[0x40, 0x40, 0x80, 0xbf]).unwrap();
    fs::write(
        folder.path().join("Ann.Lee.safetensors"),
        safetensors::serialize([("x", tensor)], None).unwrap(),
    )
    .unwrap();
    ["._zed.safetensors", "notes.txt"]
        .iter()
        .for_each(|name| fs::write(folder.path().join(name), "?").unwrap());

    let voices = Voices::default().with_profiles(folder.path()).unwrap();
    assert_eq!(
        voices.names(&[cloning_model(), presets_model()]).await.unwrap(),
        ["Eric", "Ryan", "Ann.Lee", "zed"]
    );
    assert_eq!(voices.names(&[presets_model()]).await.unwrap(), ["Eric", "Ryan"]);
    for name in ["ann.lee", "alloy", ""] {
        assert!(
            matches!(reference(&voices, name).await.source(), Source::Embedding(values) if *values == [3.0, -1.0])
        );
    }
    assert!(resolve(&voices, "zod", &[cloning_model()]).await.unwrap_err().to_string().contains("try zed"));

    fs::write(folder.path().join("bad.safetensors"), "?").unwrap();
    assert!(
        Voices::default().with_profiles(folder.path()).err().unwrap().to_string().contains("bad.safetensors")
    );
}

#[tokio::test]
async fn a_preset_fills_only_what_the_request_leaves_open() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let json = r#"{"calm": {"speaker": "eric", "language": "Chinese", "instruct": "Calmly.", "max_new_tokens": 99},
        "Ryan": {"language": "English", "instruct": ""}, "broken": {"speaker": "nobody"}}"#;
    fs::write(&file, format!("\u{feff}{json}")).unwrap();
    let (voices, model) = (Voices::default().with_presets(file.path()).unwrap(), presets_model());
    assert_eq!(voices.names(std::slice::from_ref(&model)).await.unwrap(), ["calm", "Ryan", "broken", "Eric"]);

    let settings = async |name: &str, language: &str, instructions: Option<&str>, most| {
        let mut request = Request::new("Hi.");
        (request.voice, request.language) = (Some(name.into()), Some(language.into()));
        (request.instructions, request.sampling.max_tokens) = (instructions.map(Into::into), Some(most));
        voices.resolve(&mut request, Cloning::default(), std::slice::from_ref(&model)).await.unwrap();
        let texts = [request.voice, request.language, request.instructions].map(Option::unwrap_or_default);
        format!("{} {:?}", texts.join("|"), request.sampling.max_tokens)
    };
    assert_eq!(settings("CALM", "", None, 0).await, "eric|Chinese|Calmly. Some(99)");
    assert_eq!(settings("calm", "en", Some(""), 5).await, "eric|en| Some(5)");
    assert_eq!(settings("", "", None, 0).await, "Ryan|English| None");
    assert_eq!(settings("alloy", "", None, 0).await, "alloy|| Some(0)");
    assert!(
        resolve(&voices, "broken", std::slice::from_ref(&model))
            .await
            .unwrap_err()
            .to_string()
            .contains("no voice named \"nobody\"")
    );
}

#[tokio::test]
async fn a_voice_that_could_never_speak_well_is_not_stored() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::in_folder(folder.path()).unwrap();
    let clips = |seconds: usize, transcript: Option<&str>, count| {
        let samples: Vec<_> = (0..8000 * seconds + 1).map(|at| syllables(at) * (at as f32).sin()).collect();
        let bytes = Encoder::new(Format::Wav, 8000, 8000).unwrap().push(&samples).unwrap();
        Material::Recordings(vec![Recording { bytes, transcript: transcript.map(Into::into) }; count])
    };
    for (material, reason) in [
        (clips(3, Some(&"word ".repeat(100)), 1), "too long for a clip of 3.0 s"),
        (clips(25, Some("Hi."), 1), "too short for a clip of 25.0 s"),
        (clips(25, None, 25), "over 600 s in all"),
        (clips(1, None, 33), "1 to 32 clips, not 33"),
        (clips(0, None, 2), "number 1 of 2"),
        (Material::Embedding(vec![f32::NAN]), "out of range"),
    ] {
        let error = put(&store, "pat", material).await.unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    assert!(files(folder.path()).is_empty());
}

#[tokio::test]
async fn a_stored_voice_takes_over_a_stock_name_only_if_it_can_be_cloned() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::in_folder(folder.path()).unwrap();
    for name in ["nova", "ryan"] {
        put(&store, name, recording(0.1, None)).await.unwrap();
        let voices = Voices::default().with_store(store.clone());
        assert!(resolve(&voices, name, &[presets_model()]).await.unwrap().reference.is_none());
        assert!(
            resolve(&voices, name, &[presets_model(), cloning_model()]).await.unwrap().reference.is_some()
        );
    }
}

#[tokio::test]
async fn only_one_creation_wins_and_a_removal_takes_what_a_crash_left() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Store::in_folder(folder.path()).unwrap();
    let create = async |value| {
        let upload = Upload::new(Material::Embedding(vec![value]), &Memory::default()).await?;
        open().create("pat", upload, Description::new()).await.map(drop)
    };
    let outcomes = tokio::join!(create(1.0), create(2.0));
    assert!(matches!(outcomes, (Ok(()), Err(VoiceError::Taken)) | (Err(VoiceError::Taken), Ok(()))));

    let voice = folder.path().join("voices").read_dir().unwrap().next().unwrap().unwrap().path();
    for name in ["whole.wav", "part.wav#1"] {
        fs::write(voice.join(name), "a recording").unwrap();
    }
    assert!(open().remove("pat").await.unwrap() && !voice.exists());
}
