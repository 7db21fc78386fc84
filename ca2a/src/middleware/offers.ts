import type { IncomingMessage, ServerResponse } from 'node:http';
import { TacetError } from '@tacet/shared/errors';
import { nonceOf, type Verifier } from '../verifier/index.ts';

const STATUS: Record<string, number> = { TRANSPORT_ERROR: 400, OVERLOADED: 503 };

/**
 * Answers requests for an offer, in Express or `node:http`.
 *
 * @example
 * app.get(CHANNEL_PATH, channelEndpoint(verifier));
 */
export function channelEndpoint(
  verifier: Verifier,
): (request: IncomingMessage, response: ServerResponse) => Promise<void> {
  return async (request, response) => {
    const answer = (status: number, body: object): void => {
      response.writeHead(status, { 'content-type': 'application/json', 'cache-control': 'no-store' });
      response.end(JSON.stringify(body));
    };
    try {
      answer(200, await verifier.offer(nonceOf(request.url ?? '')));
    } catch (error) {
      const { code, message } =
        error instanceof TacetError ? error : { code: 'CA2A_ERROR', message: 'Internal error.' };
      const status = STATUS[code] ?? 500;
      answer(status, { error: { code, message, http_status: status } });
    }
  };
}
