/** What a relay, a watcher of both of a hub's links, and the hub itself make of a crowd. */
import type { TapEvent } from '../../tap/index.ts';
import type { Features, Recording, TraceEvent } from '../model.ts';
import { range } from '../numbers.ts';
import { opening, trafficObserver } from '../observe/features.ts';
import { assignFolds } from '../observe/folds.ts';
import { scoreLinking } from '../observe/linking.ts';
import { type Score, type Scoring, score, type Unscored } from '../observe/score.ts';
import { bytesOf } from '../price.ts';
import type { Insider } from '../results.ts';
import { GATEWAYS, type HubCrowdLog, type Visit } from './crowd.ts';
import type { CallAtHub } from './operators.worker.ts';

/** The edges of the stretches after each of a client's cells in which a link's bytes are counted. */
const LAGS_MS = [0, 2, 4, 8, 16, 32];
/** The observers that are scored by a forest. */
const FAMILY = 4;

/** Each cell of these calls as the hub sees it: an instant and a gateway. */
function cellsOf(calls: readonly CallAtHub[]): TraceEvent[] {
  const cell = { connection: 0, direction: 'up', size: 1 } as const;
  return calls
    .flatMap(({ gateway, cells }) => cells.map((at) => ({ ...cell, at, endpoint: `${gateway}` })))
    .sort((a, b) => a.at - b.at);
}

/** The link's bytes up to `lagMs` after a cell, summed over the cells. */
function bytesBefore(link: readonly TapEvent[], cells: readonly TapEvent[], lagMs: number): number {
  let total = 0;
  for (const cell of cells) for (const { at, size } of link) if (at < cell.at + lagMs) total += size;
  return total;
}

/** For each link, its volume, and how much more of it follows the client's cells closely than chance would have. */
function coincidences({ events, from }: Visit, links: HubCrowdLog['links'], watchMs: number): Features {
  const features: Record<string, number> = {};
  const sent = events.filter(({ direction }) => direction === 'up');
  for (const [gateway, link] of links.entries()) {
    const during = link.filter(({ at }) => at >= from && at < from + watchMs);
    const up = during.filter(({ direction }) => direction === 'up');
    const bytesUp = bytesOf(up);
    features[`link ${gateway} bytes up`] = bytesUp;
    features[`link ${gateway} bytes down`] = bytesOf(during) - bytesUp;
    const within = LAGS_MS.map((lag) => ({ lag, bytes: bytesBefore(up, sent, lag) }));
    for (const [index, { lag: start, bytes: earlier }] of within.entries()) {
      for (const { lag: end, bytes } of within.slice(index + 1)) {
        const close = bytes - earlier;
        features[`link ${gateway} excess ${start} to ${end}`] =
          close - (sent.length * bytesUp * (end - start)) / watchMs;
      }
    }
  }
  return features;
}

export function scoreHub(log: HubCrowdLog, tickMs: number, scoring: Scoring): Insider[] {
  const { visits, calls, links, watchMs } = log;
  const guess = (
    own: readonly Visit[],
    labelOf: (visit: Visit) => string,
    featuresOf: (visit: Visit) => Features,
  ): Score | Unscored => {
    const subjects = own.map((visit, index) => ({ label: labelOf(visit), client: `${index}` }));
    const game = {
      features: own.map(featuresOf),
      labels: own.map(labelOf),
      folds: assignFolds(subjects, scoring.random),
    };
    return score(game, { ...scoring, family: FAMILY });
  };
  const spread = visits.filter(({ gateway }) => gateway === undefined);
  const single = visits.filter(({ gateway }) => gateway !== undefined);
  const [behindHub, direct] = [single.filter(({ hub }) => hub), single.filter(({ hub }) => !hub)];
  const gatewayOf = ({ gateway }: Visit): string => `${gateway}`;
  const classOf = ({ workflow }: Visit): string => workflow.label;
  const onLink = (events: readonly TraceEvent[]): Features => trafficObserver.features(opening(events));
  const atRelay = ({ events }: Visit): Features => onLink(events);
  const callsOf = ({ agent, from, to }: Visit): CallAtHub[] =>
    calls.filter(({ agent: called, cells: [first = 0] }) => called === agent && first >= from && first < to);

  const everyCell = cellsOf(calls);
  // A hub with no schedule, which passes each real cell on as it comes.
  const unshaped = range(GATEWAYS).map((index) => everyCell.filter(({ endpoint }) => endpoint === `${index}`));
  const amidCrowd = (visit: Visit): Features => {
    const start = callsOf(visit)[0]?.cells[0] ?? visit.from;
    return onLink(everyCell.filter(({ at }) => at >= start && at < start + watchMs));
  };
  const recordings = spread.map((visit, index): Recording => {
    const seen = callsOf(visit).map(({ gateway, cells }) => {
      const [at, endAt] = [cells[0] as number, cells.at(-1) as number];
      return { marks: [], at, endAt, peer: `gateway-${gateway}`, size: cells.length };
    });
    const workflow = { ...visit.workflow, client: `${index}` };
    return { workflow, calls: seen, events: [], workStart: visit.from, workEnd: visit.to };
  });
  const linking = scoreLinking(recordings, tickMs, scoring);
  const joining = 'hub: the next call, at another gateway';

  return [
    {
      name: 'relay: which gateway, behind a hub',
      live: guess(behindHub, gatewayOf, atRelay),
      control: guess(direct, gatewayOf, atRelay),
    },
    {
      name: "both of a hub's links: which gateway",
      live: guess(behindHub, gatewayOf, (visit) => coincidences(visit, links, watchMs)),
      control: guess(behindHub, gatewayOf, (visit) => coincidences(visit, unshaped, watchMs)),
    },
    ...[
      { name: 'hub: class, of a client alone', live: guess(spread, classOf, (own) => onLink(cellsOf(callsOf(own)))) },
      { name: 'hub: class, amid the crowd', live: guess(spread, classOf, amidCrowd) },
      ...('unscored' in linking
        ? [{ name: joining, live: linking }]
        : linking.map((live) => ({ name: `${joining}, among ${live.clients} clients`, live }))),
    ].map((insider) => ({ ...insider, conceded: true })),
  ];
}
