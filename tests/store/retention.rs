use sublet::store::*;

use crate::support::*;

#[tokio::test]
async fn threads_then_text_expire_and_charges_stay() {
    for place in Place::each().await {
        let store = place.open().await;
        write(&store, (0..40).map(|_| Entry { detail: task("pears"), ..entry("mini", 50) })).await;
        store.put_records(vec![record(1, "hidden")]).await.unwrap();
        store.take_lease(LeaseRequest { expires_at: Some(now() + 7 * DAY), ..lease(10, 0, 10) }).await.unwrap();

        assert_eq!(store.sweep(now() + 6 * DAY, KEEP).await.unwrap(), Removed::default());
        assert_eq!(store.take_lease(LeaseRequest { expires_at: Some(0), ..lease(10, 0, 1) }).await.unwrap().granted, 0);
        assert_eq!(store.sweep(now() + 8 * DAY, KEEP).await.unwrap(), Removed { texts: 0, records: 1 });
        assert_eq!(store.take_lease(lease(10, 0, 10)).await.unwrap().granted, 10);
        assert_eq!(store.sweep(now() + 31 * DAY, KEEP).await.unwrap(), Removed { texts: 40, records: 0 });
        assert_eq!(store.mean_cost("mini").await.unwrap(), Some(50));
    }
}

#[tokio::test]
async fn the_oldest_records_go_when_over_the_cap() {
    for place in Place::each().await {
        let store = place.open().await;
        store.put_records((1..=4).map(|key| record(key, &"x".repeat(10_000))).collect()).await.unwrap();
        place.sql("UPDATE records SET written_at = written_at - 1000").await;
        store.put_records(vec![record(2, &"y".repeat(10_000))]).await.unwrap();
        let removed = store.sweep(now(), Retention { max_thread_bytes: 15_000, ..KEEP }).await.unwrap();
        assert_eq!(removed.records, 3);
        assert!(body(&store, 2).await.is_some());
    }
}

#[tokio::test]
async fn erasure_takes_only_what_it_names() {
    for place in Place::each().await {
        let store = place.open().await;
        for (n, key, user) in [(1, "a", "ann"), (2, "a", "bob"), (3, "b", "ann"), (4, "b", "bob")] {
            let user = Some(user.into());
            let row =
                Entry { labels: labels("mini", key), user: user.clone(), detail: task("text"), ..entry("mini", 5) };
            write(&store, [row]).await;
            store.put_records(vec![NewRecord { owner: key.into(), user, ..record(n, "hidden") }]).await.unwrap();
        }
        assert!(store.erase(None, None).await.is_err());
        for (gone, key, user) in [(1, Some("a"), Some("ann")), (3, None, Some("ann")), (2, Some("a"), None)] {
            assert_eq!(store.erase(key, user).await.unwrap(), Removed { texts: 1, records: 1 });
            assert_eq!(body(&store, gone).await, None);
        }
        assert!(body(&store, 4).await.is_some());
        assert_eq!(store.mean_cost("mini").await.unwrap(), Some(5));
    }
}

#[tokio::test]
async fn an_erasure_of_more_rows_than_one_search_finds_misses_none() {
    for place in Place::each().await {
        let store = place.open().await;
        let user = |n: u128| Some(if n.is_multiple_of(10) { "bob" } else { "ann" }.into());
        write(&store, (0..5000).map(|n| Entry { user: user(n), detail: task("text"), ..entry("mini", 5) })).await;
        let records = (0..5000).map(|n| NewRecord { key: u128::to_le_bytes(n), user: user(n), ..record(0, "hidden") });
        store.put_records(records.collect()).await.unwrap();
        assert_eq!(store.erase(None, Some("ann")).await.unwrap(), Removed { texts: 4500, records: 4500 });
        assert_eq!(store.erase(None, Some("bob")).await.unwrap(), Removed { texts: 500, records: 500 });
    }
}

#[tokio::test]
async fn erased_text_leaves_the_files() {
    let place = Place::sqlite();
    let store = place.open().await;
    let on_disk = || {
        let mut files = place.folder.path().join("data").read_dir().unwrap();
        files.any(|file| memchr::memmem::find(&std::fs::read(file.unwrap().path()).unwrap(), b"quokka").is_some())
    };
    for n in 0..60 {
        let text = format!("zq{n}quokka ").repeat(n * 20 + 1);
        let begun =
            Entry { user: Some("ann".into()), status: Status::Running, detail: task(&text), ..entry("mini", 1) };
        write(&store, [begun.clone(), Entry { detail: task("kept"), ..entry("mini", 1) }]).await;
        write(&store, [Entry { version: 1, status: Status::Ok, ..begun }]).await;
        store.put_records(vec![NewRecord { user: Some("ann".into()), ..record(n as u8, &text) }]).await.unwrap();
    }
    assert!(on_disk());
    store.erase(None, Some("ann")).await.unwrap();
    assert!(!on_disk());
}
