//! `kernq login`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kernq_config::{ClientSettings, LOCAL_CERT_FILE, Trust, folders, private};
use kernq_jobs::api::Token;
use url::Url;

use super::NO_QUERY;
use crate::connection::{Connection, NoToken};
use crate::show;

#[derive(clap::Args)]
pub struct LoginArgs {
    /// The scheduler's address, and those of its standbys
    #[arg(value_name = "URL", required = true, value_parser = ClientSettings::server_url)]
    urls: Vec<Url>,
}

pub fn login(args: LoginArgs, flags: ClientSettings) -> Result<()> {
    let flags = ClientSettings { server: args.urls.clone(), ..flags };
    let connection = Connection::over(flags, ClientSettings::default())?;
    let credentials = match connection.credentials("admin.token") {
        Err(error) if error.is::<NoToken>() => connection.given(ask_for_token()?),
        credentials => credentials?,
    };
    let who: Token = credentials.client(args.urls.clone())?.get("/v1/whoami", NO_QUERY)?;
    let mut saved = ClientSettings { server: args.urls, ..ClientSettings::default() };
    saved.token_file = Some(save("token", credentials.token.as_bytes())?);
    match credentials.trust()? {
        Trust::System => {}
        Trust::Authorities(pem) => saved.ca = Some(save("ca.pem", &pem)?),
        Trust::Local(pem) => saved.local_cert = Some(save(LOCAL_CERT_FILE, &pem)?),
    }
    let file = save("client.toml", kernq_config::to_toml(&saved)?.as_bytes())?;
    show::note(&format!("logged in as {} ({}); saved in {}", who.user, who.role, file.display()));
    Ok(())
}

fn ask_for_token() -> Result<String> {
    let mut token = String::new();
    if io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        terminal.write_str("token: ")?;
        token = terminal.read_secure_line()?;
    } else {
        io::stdin().read_line(&mut token)?;
    }
    ensure!(!token.trim().is_empty(), "no token: type it, set KERNQ_TOKEN, or pass --token-file");
    Ok(token.trim().into())
}

fn save(name: &str, contents: &[u8]) -> Result<PathBuf> {
    let path = std::path::absolute(folders::login_file(name))?;
    private::create_folder(path.parent().unwrap_or(&path))
        .and_then(|()| private::write_file(&path, contents))
        .with_context(|| format!("can't write {}", path.display()))?;
    Ok(path)
}
