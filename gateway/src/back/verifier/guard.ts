import { metrics } from '@opentelemetry/api';
import {
  CAPABILITY_HEADER,
  checkAudience,
  declareExtension,
  EXTENSION_URI,
  HANDLE_HEADER,
  withRecord,
} from '@tacet/ca2a/extension';
import { type Allowed, Refusal, type Verifier } from '@tacet/ca2a/verifier';
import type { Logger } from '@tacet/runtime/log';
import { a2aError, errorObject, isObject, type JsonObject, RpcError } from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { Guard, Verdict } from '../a2a/guard.ts';

export function guardWith(verifier: Verifier, logger: Logger): Guard {
  const decisions = metrics.getMeter('tacet').createCounter('tacet_gateway_delegation_decisions', {
    description: 'Sends that a cA2A verifier judged, by outcome: allowed, plain, or the code of the refusal.',
  });
  return {
    declare: (card) => declareExtension(card, verifier.required),
    async check(send): Promise<Verdict> {
      try {
        const allowed = await verifier.check(send);
        decisions.add(1, { outcome: allowed ? 'allowed' : 'plain' });
        if (allowed) return verdictFor(allowed);
        return unchanged(send.params);
      } catch (error) {
        if (!(error instanceof TacetError)) throw error;
        decisions.add(1, { outcome: error.code });
        if (error.code === 'REVOCATIONS_UNAVAILABLE') logger.error({ code: error.code }, messageOf(error.cause));
        throw toRpcError(error);
      }
    },
  };
}

/** In front of middleware, which need not know its own address. It is the middleware that proves the name unaltered. */
export function guardAudience(audience: string): Guard {
  return {
    declare: (card) => card,
    async check({ params }): Promise<Verdict> {
      try {
        checkAudience(params, [audience]);
      } catch (error) {
        throw toRpcError(error as TacetError);
      }
      return unchanged(params);
    },
  };
}

function unchanged(params: JsonObject): Verdict {
  return { params, headers: [], replyHeaders: [], annotate: (result) => result };
}

function verdictFor({ params, sealedParts, capability, handle, ...granted }: Allowed): Verdict {
  const message = params.message as JsonObject;
  return {
    params: sealedParts ? { ...params, message: { ...message, parts: sealedParts } } : params,
    headers: [
      [CAPABILITY_HEADER, encodeURIComponent(capability).replaceAll('%3A', ':').replaceAll('%2F', '/')],
      [HANDLE_HEADER, handle],
    ],
    replyHeaders: [['a2a-extensions', EXTENSION_URI]],
    annotate: (result) =>
      Object.fromEntries(
        Object.entries(result).map(([kind, node]) => [kind, isObject(node) ? withRecord(node, granted) : node]),
      ),
  };
}

function toRpcError(fault: TacetError): RpcError {
  if (fault.code === 'EXTENSION_SUPPORT_REQUIRED') return a2aError('EXTENSION_SUPPORT_REQUIRED', fault.message);
  const error = errorObject(fault);
  if (!(fault instanceof Refusal)) return new RpcError(error);
  // An ErrorInfo's metadata holds only strings.
  const metadata = { record: JSON.stringify(fault.record) };
  return new RpcError({ ...error, data: (error.data as JsonObject[]).map((info) => ({ ...info, metadata })) });
}
