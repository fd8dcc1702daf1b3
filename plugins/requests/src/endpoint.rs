//! Where a node's requests go, and the headers that they carry.

use headrace_filter::Filter;
use headrace_sdk::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, header};
use headrace_sdk::{Context, Map, Result, Secret};

use crate::template::{Source, Template, UrlTemplate};

/// Headers that belong to the connection or the body's framing.
const NOT_SETTABLE: [&str; 7] =
    ["connection", "content-length", "host", "keep-alive", "te", "transfer-encoding", "upgrade"];

pub struct Endpoint {
    method: Method,
    url: UrlTemplate,
    /// What is sent unless `headers` has the same name.
    default_headers: HeaderMap,
    headers: Vec<(HeaderName, Template)>,
}

impl Endpoint {
    /// The arguments are the properties of the same names. The error says which is wrong.
    pub fn new(
        method: Method,
        url: &str,
        headers: &Map,
        token: Option<&Secret>,
    ) -> Result<Self, String> {
        let mut default_headers = HeaderMap::new();
        default_headers.insert(header::USER_AGENT, HeaderValue::from_static("headrace"));
        if let Some(Secret(token)) = token {
            let value = format!("Bearer {}", token.trim())
                .parse()
                .map_err(|_| "`token` holds a control character")?;
            default_headers.insert(header::AUTHORIZATION, value);
        }
        let headers = headers.0.iter().map(|(name, text)| header(name, text));
        let headers = headers.collect::<Result<_, _>>()?;
        Ok(Self { method, url: UrlTemplate::new(url)?, default_headers, headers })
    }

    /// Adds a header, which one of that name in the node's `headers` replaces.
    pub fn set_default_header(&mut self, name: HeaderName, value: &'static str) {
        self.default_headers.insert(name, HeaderValue::from_static(value));
    }

    pub fn method(&self) -> &Method {
        &self.method
    }

    /// Whether a hole says which server to ask.
    pub fn host_varies(&self) -> bool {
        self.url.host_varies()
    }

    /// What stands in each hole of the URL and the headers.
    pub fn holes(&self) -> impl Iterator<Item = &str> {
        self.templates().flat_map(Template::holes)
    }

    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.templates().flat_map(Template::filters)
    }

    /// Whether a hole needs the content as JSON.
    pub fn reads_content(&self) -> bool {
        self.templates().any(Template::reads_content)
    }

    /// A request that has no body yet.
    pub fn request(&self, source: &mut Source) -> Result<Request<()>> {
        let mut request = Request::new(());
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.url.fill(source)?;
        *request.headers_mut() = self.default_headers.clone();
        for (name, template) in &self.headers {
            let value = template.header_value(source).or_invalid(format_args!("header {name}"))?;
            request.headers_mut().insert(name, value);
        }
        Ok(request)
    }

    fn templates(&self) -> impl Iterator<Item = &Template> {
        self.headers.iter().map(|(_, template)| template).chain([&self.url.template])
    }
}

fn header(name: &str, text: &str) -> Result<(HeaderName, Template), String> {
    let property = format!("headers.{name}");
    let name: HeaderName = name.parse().map_err(|_| format!("`{name}` is not a header's name"))?;
    if NOT_SETTABLE.contains(&name.as_str()) {
        return Err(format!("`{property}` cannot be set: the host sets it"));
    }
    let template = Template::new(&property, text)?;
    HeaderValue::from_str(&template.sample())
        .map_err(|_| format!("`{property}` holds a control character"))?;
    Ok((name, template))
}
