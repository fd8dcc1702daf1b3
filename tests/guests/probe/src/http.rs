//! Requests, with the address handed to the host exactly as it was spelled.

use std::io::{Read, Write};

use wasip2::http::outgoing_handler::handle;
use wasip2::http::types::{
    ErrorCode, Fields, IncomingResponse, Method, OutgoingBody, OutgoingRequest, RequestOptions,
    Scheme,
};

const POSTED: usize = 3 * 1024 * 1024;

/// `STATUS BODY`, or the error.
pub fn obey(verb: &str, url: &str) -> String {
    let mut response = send(verb, url, None);
    if let ("follow", Ok(redirect)) = (verb, &response) {
        let location = redirect.headers().get("location").remove(0);
        response = send(verb, str::from_utf8(&location).unwrap(), None);
    }
    response.map_or_else(|code| format!("error: {}", name(&code)), |response| read(&response))
}

/// Holds 32 responses, and says how one more request ends: before it lets go of one, and after.
pub fn crowd(url: &str) -> String {
    let mut held: Vec<_> = (0..32).map(|_| send("get", url, None).unwrap()).collect();
    let one_more = |options| match send("get", url, options) {
        Ok(response) => response.status().to_string(),
        Err(code) => name(&code),
    };
    let impatient = RequestOptions::new();
    impatient.set_connect_timeout(Some(500_000_000)).unwrap();
    let before = one_more(Some(impatient));
    held.pop();
    format!("{before}, and then {}", one_more(None))
}

fn send(
    verb: &str,
    url: &str,
    options: Option<RequestOptions>,
) -> Result<IncomingResponse, ErrorCode> {
    let (scheme, rest) = url.split_once("://").unwrap();
    let (authority, path) = rest.split_at(rest.find('/').unwrap());
    let method = match verb {
        "post" => Method::Post,
        "tunnel" => Method::Connect,
        _ => Method::Get,
    };
    let request = OutgoingRequest::new(Fields::new());
    (request.set_method(&method))
        .and(request.set_scheme(Some(&Scheme::Other(scheme.into()))))
        .and(request.set_authority(Some(authority)))
        .and(request.set_path_with_query(Some(path)))
        .map_err(|()| ErrorCode::HttpRequestUriInvalid)?;
    let body = (verb == "post").then(|| request.body().unwrap());
    let response = handle(request, options)?;
    if let Some(body) = body {
        // If the host stops taking the body, the response says why.
        let mut stream = body.write().unwrap();
        let _ = stream.write_all(&vec![b'x'; POSTED]).and_then(|()| Write::flush(&mut stream));
        drop(stream);
        let _ = OutgoingBody::finish(body, None);
    }
    response.subscribe().block();
    response.get().unwrap().unwrap()
}

fn read(response: &IncomingResponse) -> String {
    let (body, mut text) = (response.consume().unwrap(), String::new());
    let outcome = body.stream().unwrap().read_to_string(&mut text);
    match outcome {
        Ok(_) => format!("{} {text:.40}", response.status()),
        Err(error) => format!("error in the body: {error}"),
    }
}

fn name(code: &ErrorCode) -> String {
    format!("{code:?}").replace("ErrorCode::", "")
}
