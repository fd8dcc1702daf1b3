//! The console's files, which are part of the binary. They hold no data, so they need no token.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use include_dir::{Dir, DirEntry, include_dir};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console/page");

pub fn routes() -> Router {
    add(Router::new(), &FILES)
}

fn add(routes: Router, folder: &'static Dir<'static>) -> Router {
    folder.entries().iter().fold(routes, |routes, entry| match entry {
        DirEntry::Dir(folder) => add(routes, folder),
        DirEntry::File(file) => {
            let path = format!("/{}", file.path().display());
            let media_type = match path.rsplit('.').next() {
                Some("html") => "text/html; charset=utf-8",
                Some("css") => "text/css; charset=utf-8",
                Some("js") => "text/javascript; charset=utf-8",
                Some("svg") => "image/svg+xml",
                _ => "text/plain; charset=utf-8",
            };
            let serve = async move || ([(CONTENT_TYPE, media_type)], file.contents());
            routes.route(path.trim_end_matches("index.html"), get(serve))
        }
    })
}
