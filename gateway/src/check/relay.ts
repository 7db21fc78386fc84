import { type Finding, finding, isPlaceholder } from '@tacet/runtime/checks';
import { connectOption, readBody } from '@tacet/runtime/net';
import { verifyDirectory } from '@tacet/shared/directory';
import { messageOf } from '@tacet/shared/errors';
import { Limits, MediaType, mediaTypeOf } from '@tacet/shared/http';
import { Client } from 'undici';

const TIMEOUT_MS = 10_000;

/**
 * Asks the relay for the directory, as a client would. A relay that answers wrongly fails the check. One that does
 * not answer cannot be judged: it may start later, or be out of this machine's reach.
 */
export function checkRelayUrl(relayUrl: string, gatewayKey: string | undefined): Promise<Finding> {
  const url = new URL(relayUrl);
  const client = new Client(url.origin, { connect: connectOption(url, { timeout: TIMEOUT_MS }) });
  const ask = async (request: object): Promise<{ status: number; type: string; text: string }> => {
    const [path, signal] = [url.pathname + url.search, AbortSignal.timeout(TIMEOUT_MS)];
    const { statusCode, headers, body } = await client.request({ path, signal, method: 'GET', ...request });
    const text = new TextDecoder().decode(await readBody(body, Limits.directoryBytes));
    return { status: statusCode, type: mediaTypeOf(headers['content-type']), text };
  };

  async function judge(): Promise<string> {
    const got = await ask({ headers: { accept: MediaType.directory } });
    if (got.status === 200 && got.type === MediaType.directory) {
      try {
        if (gatewayKey) verifyDirectory(got.text, gatewayKey);
      } catch {
        throw new Error(`${url} leads to a gateway with another identity key.`);
      }
      return `${url} serves ${gatewayKey ? "this gateway's" : 'a'} directory.`;
    }
    if (got.status >= 502 && got.status <= 504) return `${url} is a relay's path. It reaches no gateway yet.`;
    if (got.status === 401) throw new Error(`${url} answers 401. The relay must show the secret in relaySecretFile.`);
    // A relay may take only POST. An empty request is refused for its size, and a wrong path for being that.
    const { status, type } = await ask({ method: 'POST', headers: { 'content-type': MediaType.request }, body: '' });
    if ([400, 411, 422, 429, 502, 503, 504].includes(status)) return `${url} takes requests, and serves no directory.`;
    throw new Error(
      `${url} answers ${status}${type && ` with ${type}`}, so no relay forwards from there. Check its path.`,
    );
  }

  return finding('relay', async () => {
    if (isPlaceholder(relayUrl)) return { result: 'skipped', detail: `${url.hostname} is a name for examples.` };
    return judge().catch((error) => {
      if (!error.code || /^(ENOTFOUND|ERR_SSL_|HPE_|CERT_HAS_EXPIRED|ERR_TLS_CERT_ALTNAME)/.test(error.code))
        throw error;
      return { result: 'skipped', detail: `${url} cannot be tried from here: ${messageOf(error) || error.code}.` };
    });
  }).finally(() => client.destroy());
}
