import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { A2A_VERSION_HEADER, SendMessageRequest } from '@a2a-js/sdk';
import type { Transport } from '@a2a-js/sdk/client';
import { TacetError } from '@tacet/shared/errors';
import { tapClock } from '../../tap/index.ts';
import { awaitedBy, type Call, type Recording, type TraceEvent, type Workflow } from '../model.ts';
import { requestOf } from '../workload/messages.ts';
import { type CallerSetup, openCaller } from './callers.ts';

type Role = Omit<CallerSetup, 'tapped' | 'defer'> & { readonly priceOnly?: boolean | undefined };

/** Runs one workflow on a new client, and gathers what each vantage point saw of it. */
export async function play(role: Role, signal: AbortSignal): Promise<Recording> {
  const { deployment, workflow, profile } = role;
  const taps: { url: string; endpoint: string | undefined }[] = [];
  const releases: (() => Promise<void>)[] = [];
  const release = (): Promise<unknown> => Promise.allSettled(releases.splice(0).map((one) => one()));
  const requests = await deployment.operator.call('expect', workflow);
  signal.addEventListener('abort', release);
  try {
    const caller = await openCaller({
      ...role,
      defer: (one) => void releases.push(one),
      async tapped(target, endpoint): Promise<string> {
        const url = await deployment.paths.call('open', target);
        taps.push({ url, endpoint });
        return url;
      },
    });
    const workStart = tapClock();
    await perform(workflow, requests, caller.transport, signal);
    const workEnd = tapClock();
    // An idle client that sleeps is watched for as long as one that woke.
    if (profile === 'interactive' && workflow.calls.length === 0) await sleep(role.epochMs, undefined, { signal });
    if (!role.priceOnly) await caller.leave();
    // A client that was cut off has left a trace that no finished one would.
    signal.throwIfAborted();

    // Under cover the observer gets the client's whole life. Under the rest, setting up would only add noise.
    const visible = ({ at }: TraceEvent): boolean => profile === 'cover' || at >= workStart;
    const views = await Promise.all(
      taps.splice(0).map(async ({ url, endpoint }, index) => {
        const { link, relay } = await deployment.paths.call('close', url);
        return { relay, link: endpoint ? link.map((event) => ({ ...event, connection: index, endpoint })) : link };
      }),
    );
    return {
      workflow,
      workStart,
      workEnd,
      events: views.flatMap(({ link }) => link.filter(visible)).sort((a, b) => a.at - b.at),
      calls: await deployment.operator.call('collect', requests),
      ...(profile !== 'direct' && { relay: views.flatMap(({ relay }) => relay.filter(visible)) }),
    };
  } finally {
    signal.removeEventListener('abort', release);
    await release();
    await Promise.allSettled(taps.map(({ url }) => deployment.paths.call('close', url)));
  }
}

/** Makes each of the workflow's calls, with its text from `requests`, when those that it waits for have ended. */
export async function perform(
  workflow: Workflow,
  requests: readonly string[],
  transportTo: (peer: string) => Promise<Transport>,
  signal?: AbortSignal,
): Promise<void> {
  const ends: Promise<void>[] = [];
  const make = async (call: Call, index: number): Promise<void> => {
    await Promise.all(awaitedBy(call, index).map((earlier) => ends[earlier]));
    await sleep(call.afterMs, undefined, { signal });
    await send(await transportTo(call.peer), call, requests[index] as string);
  };
  for (const [index, call] of workflow.calls.entries()) ends.push(make(call, index));
  await Promise.all(ends);
}

async function send(transport: Transport, call: Call, text: string): Promise<void> {
  const { replies } = call;
  const request = SendMessageRequest.fromJSON(requestOf(call, text, randomUUID()));
  const options = { serviceParameters: { [A2A_VERSION_HEADER]: transport.protocolVersion } };
  let received = 0;
  if (replies.length > 1) for await (const _ of transport.sendMessageStream(request, options)) received++;
  else if ('messageId' in (await transport.sendMessage(request, options))) received++;
  if (received !== Math.max(1, replies.length)) {
    throw new TacetError('TESTBED_FAILED', `A call brought ${received} replies in place of ${replies.length}.`);
  }
}
