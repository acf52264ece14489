import './dashboards.test';
import './datasource.test';
import './editors.test';
