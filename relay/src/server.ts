import { setTimeout as sleep } from 'node:timers/promises';
import { Faults, type RelayFault } from '@tacet/runtime/forwarding/answer';
import type { Logger } from '@tacet/runtime/log';
import { CELLS_PROTOCOL } from '@tacet/shared/http';
import { CellSockets } from './cell-sockets.ts';
import { Clients } from './clients.ts';
import { Deadlines } from './counters.ts';
import type { GetDocument } from './documents.ts';
import { discardRest, forward, type Intake } from './forward.ts';
import { HostedGateways } from './hosted.ts';
import { type Handlers, RelayListener } from './listener.ts';
import type { RelayPlan } from './plan.ts';
import { closeWithConnection, refuse } from './respond.ts';
import { createRoutes } from './routes.ts';
import { offers, openTunnel, refuseUpgrade } from './tunnel.ts';
import type { UsageSample } from './usage.ts';

/** The most bodies that may be arriving at once. At 16 KiB a cell, stalled senders can hold 64 MiB. */
const ARRIVING_BODIES = 4096;

/** The part of a relay that serves clients: one process, or several behind one port. */
export interface RelayServer {
  readonly url: string;
  configure(plan: RelayPlan): void;
  samples(): UsageSample[];
  /** Stops accepting, lets open requests finish for up to `graceMs`, and cuts the rest. */
  close(graceMs: number): Promise<void>;
}

export async function startServer(plan: RelayPlan, getDocument: GetDocument, logger: Logger): Promise<RelayServer> {
  const gateways = new HostedGateways(logger);
  const intake: Intake = {
    clients: new Clients(plan.clients, logger),
    arriving: new Deadlines(ARRIVING_BODIES),
    readTimeoutMs: plan.readTimeoutMs,
  };
  const cellSockets = new CellSockets(gateways, intake);
  const routes = createRoutes(getDocument, logger);
  let draining = false;

  const counted = (fault: RelayFault, gateway = ''): RelayFault => {
    gateways.usage(gateway).countFault(fault);
    return fault;
  };
  const handlers: Handlers = {
    request(request, response): void {
      if (draining) response.shouldKeepAlive = false;
      closeWithConnection(response);
      const hosted = gateways.find(request.url);
      if (hosted && request.method === 'POST') {
        intake.clients.checkForwarding(request);
        forward(request, response, hosted, intake);
        return;
      }
      if (!intake.clients.admitRequest(request)) refuse(response, counted(Faults.clientRate, hosted?.plan.name));
      // A preflight succeeds on any path, or a browser would hide the 404 that follows.
      else if (hosted || request.method === 'OPTIONS') routes(request, response);
      else refuse(response, counted(Faults.notFound));
      discardRest(request, intake);
    },
    upgrade(request, socket, head): void {
      socket.on('error', () => socket.destroy());
      const hosted = gateways.find(request.url);
      if (hosted) intake.clients.checkForwarding(request);
      if (!hosted) refuseUpgrade(socket, counted(Faults.notFound));
      else if (offers(request, CELLS_PROTOCOL)) cellSockets.accept(request, head, hosted);
      else openTunnel(request, socket, head, hosted, intake);
    },
    sendsHeader: (socket) => intake.clients.sendsHeader(socket),
    badHeader: () => intake.clients.warnOfProxy('noHeader'),
    admit: (socket, header) => intake.clients.admitConnection(socket, header),
  };

  const listener = new RelayListener(plan, handlers);
  const url = await listener.listen(plan);
  gateways.configure(plan.gateways, 0);
  const clock = setInterval(() => {
    intake.clients.nextSecond();
    intake.arriving.expireOlderThan(intake.readTimeoutMs);
    cellSockets.nextSecond();
    gateways.nextSecond();
  }, 1000);

  return {
    url,
    configure(next): void {
      listener.configure(next);
      intake.clients.configure(next.clients);
      intake.readTimeoutMs = next.readTimeoutMs;
      gateways.configure(next.gateways, next.drainTimeoutMs);
    },
    samples: () => gateways.samples(),
    async close(graceMs): Promise<void> {
      draining = true;
      listener.stopAccepting();
      cellSockets.drain();
      const busy = (): boolean => gateways.busy || cellSockets.size > 0 || listener.flushing;
      const deadline = performance.now() + graceMs;
      while (busy() && performance.now() < deadline) await sleep(20);
      clearInterval(clock);
      listener.close();
      await gateways.close();
    },
  };
}
