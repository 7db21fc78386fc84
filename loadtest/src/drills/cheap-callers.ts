/** The bulk of a long drill: small sends that each spend a token and set a marker, but take no lane and no wallet. */
import type { CallReply, CallRequest, Link } from '@tacet/client/link';
import { readBody } from '@tacet/runtime/net';
import { utf8 } from '@tacet/shared/bytes';
import { periodFor } from '@tacet/shared/consistency';
import { type KeyPeriod, parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import { periodKey } from '@tacet/shared/ohttp';
import {
  decodeBatchResponse,
  encodeBatchRequest,
  GATEWAY_ISSUER,
  periodChallenge,
  TokenKey,
  TokenMediaType,
} from '@tacet/shared/tokens';
import { type PeriodKeys, unpacedCall } from '../rig/unpaced-call.ts';
import type { Ordered } from './callers.ts';
import { type DrillFleet, TOKEN_BATCH } from './fleet.ts';
import type { MakeCall } from './load.ts';
import { CALL_TIMEOUT_MS, requestFor, resultOf } from './raw-caller.ts';

/** What serves for one key period. */
interface Supplies extends PeriodKeys {
  readonly tokens: Uint8Array[];
  drawing?: Promise<void> | undefined;
}

/** Many may call the result at once. It takes its keys from `link`, which must be under `cover` to keep them fresh. */
export function cheapCaller({ addresses, account }: DrillFleet, link: Link, ordered: Ordered): MakeCall {
  const { relay, gatewayKey } = parseAddress(addresses.plain);
  const supplies = new Map<string, Supplies>();
  const current = (): [Supplies, KeyPeriod] => {
    const period = periodFor(link.directory, Date.now());
    const { keyConfig, cell } = period;
    if (!supplies.has(keyConfig)) {
      supplies.set(keyConfig, {
        key: periodKey(period),
        cell,
        tokens: [],
      });
    }
    return [supplies.get(keyConfig) as Supplies, period];
  };
  const call = (request: CallRequest): Promise<CallReply> => unpacedCall(relay, () => current()[0], request);

  /** Plain tokens, as a standard client draws them. The drill's gateway has one scope, and so one key. */
  async function draw(own: Supplies, period: KeyPeriod): Promise<void> {
    const key = new TokenKey(Buffer.from(period.tokenKeys[0] ?? '', 'base64url'));
    const pending = key.blind(periodChallenge(gatewayKey, period, GATEWAY_ISSUER), TOKEN_BATCH);
    const { status, body } = await call({
      agent: '',
      operation: 'IssueTokens',
      credential: utf8(account),
      method: 'POST',
      path: '/tokens',
      headers: [['content-type', TokenMediaType.batchRequest]],
      body: encodeBatchRequest(pending.map(({ request }) => request)),
    });
    if (status !== 200) throw new TacetError('ISSUER_UNREACHABLE', `The issuer answered ${status}.`);
    const signatures = decodeBatchResponse(await readBody(body, Limits.directoryBytes));
    own.tokens.push(...pending.map(({ finalize }, index) => finalize(signatures[index] ?? new Uint8Array())));
  }

  async function token(): Promise<Uint8Array> {
    for (;;) {
      const [own, period] = current();
      if (own.tokens.length < TOKEN_BATCH && !own.drawing) {
        own.drawing = draw(own, period).finally(() => {
          own.drawing = undefined;
        });
        // A draw ahead of need fails only those who come to wait for it.
        own.drawing.catch(() => {});
      }
      const credential = own.tokens.pop();
      if (credential) return credential;
      await own.drawing;
    }
  }

  return async () => {
    const credential = await token();
    const signal = AbortSignal.timeout(CALL_TIMEOUT_MS);
    await ordered({ brief: true }, (order) => resultOf(call(requestFor({ order, credential, signal }))));
  };
}
