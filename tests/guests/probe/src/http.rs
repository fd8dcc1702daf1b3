//! Requests, with the address handed to the host exactly as it was spelled.

use std::io::{Read, Write};

use wasip2::http::outgoing_handler::handle;
use wasip2::http::types::{
    ErrorCode, Fields, IncomingResponse, Method, OutgoingBody, OutgoingRequest, Scheme,
};

const POSTED: usize = 3 * 1024 * 1024;

/// `STATUS BODY`, or the error.
pub fn obey(verb: &str, url: &str) -> String {
    let mut response = send(verb, url);
    if let ("follow", Ok(redirect)) = (verb, &response) {
        let location = redirect.headers().get("location").remove(0);
        response = send(verb, str::from_utf8(&location).unwrap());
    }
    response.map_or_else(|code| format!("error: {}", name(&code)), |response| read(&response))
}

fn send(verb: &str, url: &str) -> Result<IncomingResponse, ErrorCode> {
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
    let response = handle(request, None)?;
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
