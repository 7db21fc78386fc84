/** One sealed call at the endpoint: open it, mark it, hand it to the back half, and seal what comes back. */
import { acceptsGzip, isGzipped } from '@tacet/runtime/gzip';
import { RateLimiter } from '@tacet/runtime/limits';
import type { Logger } from '@tacet/runtime/log';
import {
  decodeRequest,
  END_OF_MESSAGE,
  encodeContentPiece,
  encodeResponseHead,
  encodeResponseParts,
  field,
} from '@tacet/shared/bhttp';
import { outcomeUnknown, REQUEST_COPIES } from '@tacet/shared/call';
import {
  GROUP_LIMITS,
  INNER_AGENT,
  NOT_RUN_STATUS,
  READ_SECRET_FIELD,
  type SealedOperation,
  uploadMs,
} from '@tacet/shared/endpoint';
import { hasCode, TacetError } from '@tacet/shared/errors';
import {
  type EndpointSigner,
  type MlsRequest,
  type OpenedMlsRequest,
  readSealed,
  signRefusal,
} from '@tacet/shared/mls';
import { joinInSteps } from '@tacet/shared/steps';
import { compressReply, inflateRequest, withEvents } from '../coding.ts';
import { callName, type Markers } from '../front/calls/markers.ts';
import type { Reply, Reserve, Service } from '../service.ts';
import { inBatches } from './batches.ts';
import type { Groups } from './groups.ts';

/** Each refusal is stored. They are counted for each operation, so that those that take no token cannot use up the rest's. */
const REFUSALS_PER_SECOND = 500;
const NOT_OPENED = new TacetError('ENDPOINT_REFUSED', 'The endpoint could not open the request.');

export interface ForwardedCall {
  /** What the gateway took a token for. */
  readonly operation: SealedOperation;
  readonly body: Uint8Array;
  /** The gateway's word on how long the request took to arrive. */
  readonly uploadedMs: number;
  readonly signal: AbortSignal;
  readonly reserve: Reserve;
}

export interface SealedCallParts {
  readonly signer: EndpointSigner;
  readonly groups: Groups;
  readonly markers: Markers;
  readonly service: Pick<Service, 'handlers'>;
  readonly logger: Logger;
}

export class SealedCalls {
  readonly #parts: SealedCallParts;
  readonly #refusals = new RateLimiter();

  constructor(parts: SealedCallParts) {
    this.#parts = parts;
  }

  /** Whatever it throws reaches the client unsealed, and so tells it only that the outcome is unknown. */
  async serve(call: ForwardedCall): Promise<Reply> {
    const { signer, groups, markers } = this.#parts;
    const now = Date.now();
    const sealed = readSealed(call.body);
    if (sealed.operation !== call.operation) {
      throw new TacetError('OPERATION_MISMATCH', `The call was opened as ${call.operation}, and sealed as another.`);
    }
    const [name, expiry] = [callName(sealed.id), markerExpiry(sealed, now)];
    const opened = await groups.open(sealed, now);
    const earlier = await (opened ? markers.take(name, expiry) : this.#refuse(sealed, name, expiry));
    if (earlier && 'holder' in earlier) {
      throw new TacetError('REPLAYED', 'The endpoint has had this request before, and did not run it again.');
    }
    if (earlier || !opened) return { status: NOT_RUN_STATUS, headers: [], body: signRefusal(signer, sealed.id) };
    const openedAt = now - Math.min(call.uploadedMs, GROUP_LIMITS.skewMs + uploadMs(sealed.length));
    return { status: 200, headers: [], body: this.#run(call, opened, sealed.minute, openedAt) };
  }

  /**
   * A request that cannot be opened now may have run before a restart. Only its marker can tell.
   * Where that gives no answer the code is `REPLAYED`, at which the client leaves its group.
   */
  async #refuse({ minute, operation }: MlsRequest, name: string, expiry: number): ReturnType<Markers['refuse']> {
    const { markers } = this.#parts;
    if (!this.#refusals.admit(REFUSALS_PER_SECOND, operation)) {
      throw new TacetError(
        'REPLAYED',
        'The endpoint gets too many requests that it cannot open, to look up whether this one ran.',
      );
    }
    if (await markers.mayBeLost(minute - GROUP_LIMITS.skewMs / 60_000)) {
      throw new TacetError(
        'REPLAYED',
        "The endpoint's store was restored, so it cannot tell whether this request ran.",
      );
    }
    return markers.refuse(name, NOT_OPENED, expiry);
  }

  async *#run(
    call: ForwardedCall,
    opened: OpenedMlsRequest,
    minute: number,
    openedAt: number,
  ): AsyncGenerator<Uint8Array> {
    const { operation, signal, reserve } = call;
    try {
      const { method, path, headers, content } = decodeRequest(opened.request);
      const findRoom = (length: number): Promise<void> => reserve(REQUEST_COPIES * length);
      const body = isGzipped(headers) ? await inflateRequest(content, findRoom) : content;
      const credential = Buffer.from(field(headers, READ_SECRET_FIELD) ?? '', 'base64url');
      const opening = { minute, operation, agent: INNER_AGENT, credential, length: opened.request.length };
      const served = { opening, openedAt, method, path, headers, body, signal, reserve };
      const plain = withEvents(await this.#parts.service.handlers[operation](served), inBatches);
      const reply = acceptsGzip(headers) ? await compressReply(plain) : plain;
      for await (const [bytes, last] of encode(reply)) yield* opened.reply.seal(bytes, last);
    } catch (error) {
      const foreseen = error instanceof TacetError;
      // An unforeseen error's message may quote content.
      if (!foreseen) this.#parts.logger.error({ kind: (error as Error)?.name }, 'A call failed unexpectedly.');
      if (!foreseen) yield opened.reply.fail(outcomeUnknown('The call failed inside the endpoint.'));
      else yield opened.reply.fail(hasCode(error, 'STORE_UNAVAILABLE', 'INTERNAL') ? outcomeUnknown(error) : error);
    }
  }
}

/** Throws unless the request is in time. Its marker outlasts that time, so no refusal is signed for one that ran. */
function markerExpiry({ minute, length }: MlsRequest, now: number): number {
  const deadline = (minute + 1) * 60_000 + GROUP_LIMITS.requestMs + uploadMs(length);
  if (now < deadline && minute * 60_000 < now + GROUP_LIMITS.skewMs) return deadline + GROUP_LIMITS.requestMs;
  throw new TacetError('CLOCK_SKEW', "The request is too old, or from the future, by the endpoint's clock.");
}

/** The reply in Binary HTTP, in the pieces that are sealed apart. */
async function* encode({ body, ...head }: Reply): AsyncGenerator<[Uint8Array, last: boolean]> {
  if (body instanceof Uint8Array) {
    yield [await joinInSteps(encodeResponseParts(head, body)), true];
    return;
  }
  yield [encodeResponseHead(head), false];
  for await (const batch of body) yield [encodeContentPiece(batch), false];
  yield [END_OF_MESSAGE, true];
}
