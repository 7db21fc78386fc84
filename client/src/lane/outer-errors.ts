import { hasCode, messageOf, TacetError } from '@tacet/shared/errors';
import { MediaType, mediaTypeOf, ProblemType } from '@tacet/shared/http';

/** An outer response that is not what was asked for. */
export interface OuterFailure {
  readonly status: number;
  readonly headers: Record<string, string | string[] | undefined>;
  readonly body: Uint8Array;
}

/** Says whose fault it is. Nothing here is authenticated, so it is a hint for people and never a reason to downgrade. */
export function explainResponse(relay: string, { status, headers, body }: OuterFailure): TacetError {
  const type = mediaTypeOf(headers['content-type']);
  const problem = type === MediaType.problem ? problemOf(body) : {};
  const said = [problem.title, problem.detail].findLast((text) => typeof text === 'string')?.slice(0, 200) ?? '';
  const proxyError = /error=(\w+)/.exec(String(headers['proxy-status'] ?? ''))?.[1];
  const answer = `${status}${said ? `: ${said}` : '.'}`;
  if (proxyError === 'incremental_refused')
    return new TacetError('RUNS_REFUSED', `The relay ${relay} does not pass runs on.`);
  if (problem.type === ProblemType.key) {
    return new TacetError(
      'STALE_KEY',
      `The gateway behind ${relay} does not hold the key in its directory. Check any --directory, or ask its operator.`,
    );
  }
  if (status === 401 && !proxyError && !said) {
    return new TacetError(
      'RELAY_REFUSED',
      `The relay ${relay} or its gateway answered 401. Some gateways answer so to a key that they do not hold, ` +
        'and others to a relay that lacks their secret.',
    );
  }
  if (status === 502 || status === 504) {
    return new TacetError('GATEWAY_UNREACHABLE', `The relay ${relay} cannot reach the gateway. It answered ${answer}`);
  }
  if (status === 429 || status === 503)
    return new TacetError('OVERLOADED', `The relay ${relay} or its gateway answered ${answer}`);
  if (status < 300) {
    return new TacetError(
      'BAD_RELAY',
      `The relay ${relay} answered with the content type "${type}". Check that it is an OHTTP relay.`,
    );
  }
  return new TacetError('RELAY_REFUSED', `The relay ${relay}${proxyError ? '' : ' or its gateway'} answered ${answer}`);
}

export function explainError(relay: string, error: unknown): TacetError {
  if (error instanceof TacetError) {
    const garbled = hasCode(error, 'OHTTP_DECRYPT', 'MALFORMED', 'TOO_LARGE');
    return garbled
      ? new TacetError('BAD_RELAY', `The reply from ${relay} is not the gateway's. ${error.message}`)
      : error;
  }
  const { code } = Object(error) as { code?: string };
  if (code === 'ERR_SSL_WRONG_VERSION_NUMBER' || code === 'ERR_SSL_PACKET_LENGTH_TOO_LONG') {
    return new TacetError(
      'RELAY_UNREACHABLE',
      `The relay ${relay} does not answer with TLS. Check its port and scheme.`,
    );
  }
  const hint = /CERT|SELF_SIGNED|UNABLE_TO_VERIFY/.test(code ?? '')
    ? ' If it has a private authority, name it with --ca.'
    : '';
  return new TacetError('RELAY_UNREACHABLE', `Cannot reach the relay ${relay}: ${messageOf(error) || code}.${hint}`);
}

function problemOf(body: Uint8Array): { type?: unknown; title?: string; detail?: string } {
  try {
    return Object(JSON.parse(new TextDecoder().decode(body)));
  } catch {
    return {};
  }
}
