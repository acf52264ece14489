import { findings } from './findings';
import { fleet } from './fleet';
import { health } from './health';
import { network } from './network';
import { run } from './run';

export const dashboards = [fleet, run, network, findings, health];
